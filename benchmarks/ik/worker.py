"""The process that holds ik_llama.cpp: `python -m benchmarks.ik.worker FOLDER DESCRIPTOR`."""

import sys
from multiprocessing.connection import Connection

from benchmarks.ik.model import Model
from benchmarks.ik.ops import Ops

_SUBJECTS = {"model": Model, "ops": Ops}


def main(folder: str, descriptor: str) -> None:
    """Answers each `(method, *arguments)` that arrives. The first message opens the subject."""
    sys.path.append(folder)
    parent = Connection(int(descriptor))
    name, *arguments = parent.recv()
    subject = _SUBJECTS[name](*arguments)
    parent.send(None)
    while True:
        method, *arguments = parent.recv()
        parent.send(getattr(subject, method)(*arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])

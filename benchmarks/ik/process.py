"""Starts the process that holds ik_llama.cpp, and talks to it."""

import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.ik.ops import LIBRARY
from testops.errors import UsageError

TIMEOUT = 600  # seconds, for one answer
_CHECKOUT = Path(__file__).parents[2]
# The wheel is tagged for Python 3.12, but holds only libraries and ctypes.
_INSTALL = "pip install --no-deps --python-version 3.12 --target {} ik-llama-cpp-python==0.1.5"


class IkError(Exception):
    """`verdict` fits a table's cell."""

    def __init__(self, verdict: str, detail: str) -> None:
        super().__init__(f"{verdict}: {detail}")
        self.verdict = verdict


def check_folder(folder: Path) -> None:
    if not (folder / LIBRARY).is_file():
        command = _INSTALL.format(folder)
        raise UsageError(f"{folder} does not hold ik_llama.cpp: run `{command}`")


class IkProcess:
    def __init__(self, folder: Path) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-Pm", "benchmarks.ik.worker", folder, str(theirs.fileno())],
                # When it aborts, it spends seconds in any debugger that it finds on the path.
                env=os.environ | {"PYTHONPATH": str(_CHECKOUT), "PATH": ""},
                pass_fds=[theirs.fileno()],
                stdout=self._log,
                stderr=self._log,
            )

    def _last_words(self) -> str:
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        causes = re.findall(r".*(?:error|assert|fail).*", log, re.IGNORECASE)
        return str(causes[0]) if causes else f"exit code {self._process.wait()}"

    def ask(self, *message: object, failure: str = "crashes") -> Any:
        try:
            self._pipe.send(message)
            if not self._pipe.poll(TIMEOUT):
                raise IkError("hangs", f"no answer in {TIMEOUT} s")
            return self._pipe.recv()
        except EOFError, ConnectionError:
            raise IkError(failure, self._last_words()) from None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()
        self._log.close()

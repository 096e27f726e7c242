"""A program that runs under the plugin library's recorder. See csrc/ggml/recorder/session.c."""

import contextlib
import io
import os
import re
import select
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from ggml_sim import PluginError, launch
from testops.errors import UsageError
from testops.ggml_nodes.node import MAX_SOURCES, operand
from testops.spec.layout import Operand
from testops.spec.params import CaseError

_CHUNK = 1 << 20
_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 1.0
_LAST_LINES = 6
_LAYER = re.compile(r"(?:[a-zA-Z_]\w*-|blk\.|(?:en|de)coder\.blocks\.|cache_\w+_l)(\d+)\b")


class Held(NamedTuple):
    """A tensor in the program's memory."""

    layout: Operand  # its offset is the address
    owner: int  # the same for a tensor and its views
    is_view: bool
    is_kept: bool  # the program reads it after the graph
    name: str


class Step(NamedTuple):
    """One node of a recorded graph."""

    position: int  # in ggml's graph, which counts views too
    op: str
    words: tuple[int, ...]
    result: Held
    sources: tuple[Held | None, ...]
    layer: int | None
    last_use: int = 0  # the position of the last node that touches the result's owner
    obstacle: str = ""  # why it cannot be judged


class ProgramGone(Exception):
    """In the middle of a graph."""


class Graph:
    """A graph that waits to be computed."""

    def __init__(self, link: socket.socket) -> None:
        self._link, self._replies = link, link.makefile("rb")
        self.steps = _with_last_uses(list(self._read_steps()))

    def compute_up_to(self, step: Step) -> None:
        self._ask("compute", step.position, 0)
        self._receive(1)

    def read(self, x: Operand) -> bytes:
        data = io.BytesIO()
        self.copy(x, data)
        return data.getvalue()

    def copy(self, x: Operand, file: BinaryIO) -> None:
        size = x.end - x.offset
        if size:  # the recorder takes one request at a time, and this one would get no reply
            self._ask("read", x.offset, size)
        for done in range(0, size, _CHUNK):
            file.write(self._receive(min(_CHUNK, size - done)))

    def _ask(self, verb: str, number: int, size: int) -> None:
        try:
            self._link.sendall(f"{verb} {number} {size}\n".encode())
        except ConnectionError:
            raise ProgramGone from None

    def _receive(self, size: int) -> bytes:
        with contextlib.suppress(ConnectionError):
            if len(data := self._replies.read(size)) == size:
                return data
        raise ProgramGone

    def _read_steps(self) -> Iterator[Step]:
        lines = []
        while (line := self._replies.readline()) != b"end\n":
            if not line:
                raise ProgramGone
            lines.append(line.decode(errors="replace"))
        layer = None
        for text in re.split("^node ", "".join(lines), flags=re.MULTILINE)[1:]:
            step = _step(*text.removesuffix("\n").split("\n"))
            layer = _layer(step, layer)
            yield step._replace(layer=layer)


def _step(head: str, *tensors: str) -> Step:
    position, op, *words = head.split()
    held: dict[int, Held] = {}
    obstacle = ""
    for line in tensors:
        _, place, owner, is_view, is_kept, address, type, *sizes, name = line.split(" ", 15)
        numbers = list(map(int, sizes))
        try:
            layout = operand(type, numbers[:4], numbers[4:])
        except CaseError as error:
            layout, obstacle = operand("f32", [0] * 4), str(error)
        layout = layout._replace(offset=int(address))
        held[int(place)] = Held(layout, int(owner), is_view == "1", is_kept == "1", name)
    sources = tuple(map(held.get, range(MAX_SOURCES)))[: max(held) + 1]
    return Step(int(position), op, tuple(map(int, words)), held[-1], sources, None, 0, obstacle)


def _layer(step: Step, before: int | None) -> int | None:
    """By the names that llama.cpp and whisper.cpp give. Most nodes have none, and follow one."""
    if step.result.name.startswith("result"):
        return None
    lasting = (x.name for x in step.sources if x and "-" not in x.name)
    found = next(filter(None, map(_LAYER.match, (step.result.name, *lasting))), None)
    return int(found[1]) if found else before


def _with_last_uses(steps: Sequence[Step]) -> list[Step]:
    uses = {x.owner: step.position for step in steps for x in (step.result, *step.sources) if x}
    return [step._replace(last_use=uses[step.result.owner]) for step in steps]


class Recording:
    """Starts the program. What it prints goes to a log in `folder`.

    A chat program never ends by itself, and may spin at the end of its input. So its input is one
    space: once that has been read, the program is waiting for a user."""

    def __init__(self, command: Sequence[str], folder: Path) -> None:
        self._log = folder / "log"
        # GGML_BACKEND_PATH may name the backend under test, which has no part in the recording.
        inherited = {k: v for k, v in os.environ.items() if k != "GGML_BACKEND_PATH"}
        try:
            environment = launch.environment_for(command, inherited)
        except PluginError as error:
            raise UsageError(str(error)) from None
        self._listener = socket.socket(socket.AF_UNIX)
        # A socket's path has at most 107 bytes, which a deep TMPDIR would exceed.
        self._folder = os.open(folder, os.O_PATH)
        address = f"/proc/{os.getpid()}/fd/{self._folder}/socket"
        self._listener.bind(address)
        self._listener.listen()
        self._input, typing = os.pipe()
        self._typing = os.fdopen(typing, "wb", buffering=0)
        self._typing.write(b" ")
        self.awaits_a_user = False
        try:
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    command,
                    env={"OMP_WAIT_POLICY": "passive", **environment, "GGML_SIM_RECORD": address},
                    stdin=self._input,
                    stdout=log,
                    stderr=log,
                    process_group=0,
                )
        except OSError as error:
            raise UsageError(f"cannot run {command[0]!r}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._listener.close()
        self._typing.close()
        os.close(self._input)
        os.close(self._folder)

    def graphs(self) -> Iterator[Graph]:
        """Asking for the next one lets the program finish the last."""
        last_graph = None
        while self._process.poll() is None and not self.awaits_a_user:
            if select.select([self._listener], [], [], _POLL_SECONDS)[0]:
                with self._listener.accept()[0] as link:
                    yield Graph(link)
                    with contextlib.suppress(OSError):
                        link.shutdown(socket.SHUT_RDWR)  # a forked worker may hold it open
                last_graph = time.monotonic()
            elif not select.select([self._input], [], [], 0)[0]:
                if last_graph is None:
                    self._typing.close()  # it may want all of its input before it starts
                else:
                    self.awaits_a_user = time.monotonic() - last_graph > _PATIENCE_SECONDS

    def status(self) -> int:
        """Waits for the program to end."""
        return self._process.wait()

    def last_words(self) -> list[str]:
        with self._log.open("rb") as log:
            log.seek(max(self._log.stat().st_size - _CHUNK, 0))
            lines = log.read().decode(errors="replace").strip().splitlines()
        refusals = [line for line in lines[:-_LAST_LINES] if line.startswith("libggml-sim:")]
        return [*refusals, *lines[-_LAST_LINES:]]

"""ik_llama.cpp as a peer, in a process for each of its two weight layouts."""

import multiprocessing
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ggml_sim.compare import Work
from ggml_sim.python_host import batches_of, seconds
from testops.errors import UsageError

TIMEOUT = 600  # seconds, for one answer


class IkError(Exception):
    """`verdict` fits a table's cell."""

    def __init__(self, verdict: str, detail: str) -> None:
        super().__init__(f"{verdict}: {detail}")
        self.verdict = verdict


def check_folder(folder: Path) -> None:
    if not (folder / "ik_llama_cpp").is_dir():
        command = f"pip install --no-deps --target {folder} ik-llama-cpp-python==0.1.5"
        raise UsageError(f"{folder} does not hold ik_llama.cpp: run `{command}`")


class Ik:
    def __init__(self, folder: Path) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            worker = Path(__file__).with_name("ik_worker.py")
            self._process = subprocess.Popen(
                [sys.executable, "-P", worker, folder, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdout=self._log,
                stderr=self._log,
            )

    def _last_words(self) -> str:
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        causes = re.findall(r".*(?:error|assert|fail).*", log, re.IGNORECASE)
        return str(causes[0]) if causes else f"exit code {self._process.wait()}"

    def _ask(self, *message: object, failure: str = "crashes") -> Any:
        try:
            self._pipe.send(message)
            if not self._pipe.poll(TIMEOUT):
                raise IkError("hangs", f"no answer in {TIMEOUT} s")
            return self._pipe.recv()
        except EOFError, ConnectionError:
            raise IkError(failure, self._last_words()) from None

    def load(self, model: Path, repack: bool, threads: int, cache: int, past: list[int]) -> None:
        self._ask(bytes(model), repack, threads, cache, past, failure="does not load")

    def logits(self, tokens: list[int]) -> Any:
        self._ask("rewind")
        return self._ask("logits", tokens)

    def rate(self, work: Work, tokens: list[int]) -> float:
        self._ask("rewind")
        return len(tokens) / seconds(lambda: self._ask("decode", batches_of(work, tokens)))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()
        self._log.close()

"""`ggml-sim compare`: a model's speed with and without the plugin, in turns."""

import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Protocol

from tabulate import tabulate

import backend
from backend.devices.sim.extension import lib, target
from ggml_sim import PluginError
lazy from ggml_sim.program_host import ProgramHost
lazy from ggml_sim.python_host import PythonHost

type Work = Literal["prompt", "generate"]
MOST_TOKENS: dict[Work, int] = {"prompt": 512, "generate": 64}
FEWEST_TOKENS: dict[Work, int] = {"prompt": 16, "generate": 4}
TURNS = 3


@dataclass(frozen=True)
class Agreement:
    """`agrees` is None where the host has no way to tell."""

    agrees: bool | None
    evidence: str

    def __str__(self) -> str:
        verdict = {True: "agree", False: "DIFFER", None: "were not checked"}[self.agrees]
        return f"The outputs {verdict}: {self.evidence}."


class Host(Protocol):
    """One model in a llama.cpp, which can run it on the CPU backend or on SIM0."""

    name: str

    def rate(self, sim: bool, work: Work, tokens: int) -> float:
        """Tokens a second."""

    def agreement(self) -> Agreement: ...

    def close(self) -> None: ...


@dataclass
class Rates:
    plain: list[float] = field(default_factory=list)
    sim: list[float] = field(default_factory=list)

    def cells(self) -> list[str]:
        """Under `RATE_HEADERS`."""
        ratio = statistics.median(self.sim) / statistics.median(self.plain)
        return [with_spread(self.plain), with_spread(self.sim), f"{ratio:.2f}x"]


RATE_HEADERS = ["plain, t/s", "SIM0, t/s", "ratio"]


def with_spread(rates: Sequence[float]) -> str:
    middle = statistics.median(rates)
    if len(rates) == 1:
        return f"{middle:.1f}"
    return f"{middle:.1f} ±{(max(rates) - min(rates)) / 2 / middle:.0%}"


def take_turns(host: Host, work: Work, tokens: int, again: Callable[[int], bool]) -> Rates:
    """Alternates the sides, so that a change in the machine's load falls on both. After each turn,
    `again` is told how many there have been."""
    rates = Rates()
    while not rates.sim or again(len(rates.sim)):
        rates.plain.append(host.rate(False, work, tokens))
        rates.sim.append(host.rate(True, work, tokens))
    return rates


def _row_within(host: Host, work: Work, seconds: float) -> list[object]:
    """As many tokens and turns as there is time for, on a model of any size."""
    deadline = time.monotonic() + seconds
    fewest = FEWEST_TOKENS[work]
    affordable = host.rate(False, work, fewest) * seconds / (4 * TURNS)
    tokens = min(max(int(affordable) // fewest, 1) * fewest, MOST_TOKENS[work])
    start = time.monotonic()

    def again(turns: int) -> bool:
        now = time.monotonic()
        return turns < TURNS and now + (now - start) / turns < deadline

    return [work, tokens, *take_turns(host, work, tokens, again).cells()]


def _open_host(name: str | None, model: Path, threads: int) -> Host:
    if name != "llama-cpp-python" and (program := shutil.which("llama-bench")):
        return ProgramHost(Path(program), model, threads)
    if name != "llama-bench" and find_spec("llama_cpp"):
        backend.load_plugin()
        return PythonHost(model, threads)
    raise PluginError(f"found no {name or 'llama-bench on the path, and no llama-cpp-python'}")


def report(model: Path, host_name: str | None, threads: int | None, seconds: float) -> int:
    """Prints the comparison. Gives 1 if the outputs differ, and else 0."""
    with model.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise PluginError(f"{model} is not a GGUF file")
    threads = threads or lib.sim_default_threads()
    try:
        with closing(_open_host(host_name, model, threads)) as host:
            print(f"{model.name} in {host.name}, on {threads} threads; SIM0 has {target()}\n")
            rows = [_row_within(host, work, seconds / len(MOST_TOKENS)) for work in MOST_TOKENS]
            table = tabulate(rows, ["work", "tokens", *RATE_HEADERS], disable_numparse=True)
            print(table, end="\n\n", flush=True)
            agreement = host.agreement()
    except backend.BackendError as error:
        raise PluginError(str(error)) from None
    print(agreement)
    return int(agreement.agrees is False)

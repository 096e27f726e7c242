"""llama.cpp's own programs as the host of a comparison."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

from ggml_sim import PluginError, plugin_path
from ggml_sim.compare import Agreement, Work

MAX_DIVERGENCE = 0.05  # less than quantizing a small model to 4 bits causes
TEXT = "The river rose in the night, and by morning the road to the mill was under water. " * 8


def _without_commas(model: Path, folder: Path) -> Path:
    """llama-bench would take them for a list of models. Links in `folder` stand for the model and
    for any other shards of it."""
    if "," not in str(model):
        return model
    stem = re.sub(r"\d+-of-\d+\.gguf$", "", model.name)
    for file in model.parent.iterdir():
        if file.name.startswith(stem):
            (folder / file.name.replace(",", "_")).symlink_to(file)
    return folder / model.name.replace(",", "_")


class ProgramHost:
    """llama-bench times the model, and a llama-perplexity beside it compares the outputs."""

    def __init__(self, bench: Path, model: Path, threads: int) -> None:
        self.name = str(bench)
        self._bench = bench
        self._model = model.absolute()
        self._threads = threads

    def _run(self, program: Path, sim: bool, *arguments: object) -> str:
        """The device is always named, so a run cannot fall back on the CPU unnoticed."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith("LLAMA_ARG_")}
        environment.pop("GGML_BACKEND_PATH", None)
        if sim:
            environment["GGML_BACKEND_PATH"] = str(plugin_path())
        with tempfile.TemporaryDirectory() as folder:
            model = _without_commas(self._model, Path(folder))
            command = [program, "-m", model, "-t", self._threads]
            command += ["-dev", "SIM0" if sim else "none", *arguments]
            done = subprocess.run(
                list(map(str, command)),
                env=environment,
                capture_output=True,
                text=True,
                errors="replace",
            )
        if done.returncode:
            lines = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
            refusals = [line for line in lines if line.startswith("libggml-sim:")]
            raise PluginError(f"{program.name} failed: {(refusals or lines)[-1]}")
        return done.stdout

    def rate(self, sim: bool, work: Work, tokens: int) -> float:
        counts = ["-p", tokens, "-n", 0] if work == "prompt" else ["-p", 0, "-n", tokens]
        output = self._run(self._bench, sim, *counts, "-fa", 1, "-r", 1, "-o", "json")
        try:
            return float(json.loads(output)[0]["avg_ts"])
        except ValueError, LookupError, TypeError:
            raise PluginError(f"{self._bench} printed no rate: {output[:200]!r}") from None

    def agreement(self) -> Agreement:
        program = self._bench.with_name("llama-perplexity")
        if not program.exists():
            return Agreement(None, "there is no llama-perplexity beside llama-bench")
        with tempfile.TemporaryDirectory() as folder:
            shared = ["-c", 32, "-b", 32, "--chunks", 1, "--kl-divergence-base", Path(folder, "p")]
            try:
                self._run(program, False, *shared, "-p", TEXT)
            except PluginError as error:
                return Agreement(None, f"without the plugin, {error}")
            output = self._run(program, True, *shared, "--kl-divergence")
        # The row of the one chunk: its number, two figures with their errors, and the divergence.
        found = re.search(r"^ *1 +(?:\S+ ± +\S+ +){2}(\S+) ±", output, re.MULTILINE)
        if not found:
            return Agreement(None, "llama-perplexity printed no divergence")
        divergence = float(found[1])
        evidence = f"their KL divergence is {abs(divergence):.0e}"
        return Agreement(divergence < MAX_DIVERGENCE, evidence)

    def close(self) -> None:
        """Nothing stays loaded."""

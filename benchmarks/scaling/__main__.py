"""Computes how a model would scale to many cores, and profiles it by op.

The work is cut as for each number of threads, but one thread does and times every piece. Those
times are then played through the pool's rules. That is a model, not a measurement: it knows nothing
of shared caches or of clocks that fall under load. Run it on an idle machine.
"""

import argparse
import os
import sys
from dataclasses import replace
from math import inf
from pathlib import Path

import backend
from backend.devices.sim.extension import lib, target
from benchmarks.model import designs
from benchmarks.reporting import cpu_name, section
from benchmarks.scaling import report
from benchmarks.scaling.record import BATCH, Recording, Recordings, Request, record
from benchmarks.scaling.schedule import Machine
from ggml_sim import PluginError
from ggml_sim.cli import positive


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    add, names = parser.add_argument, ", ".join(designs.STAND_INS)
    add("models", nargs="*", metavar="MODEL", help=f"a GGUF file, or one of {names}")
    add("--folder", type=Path, default=Path("models"), help="keeps the named models (%(default)s)")
    add("-t", "--threads", type=positive, nargs="+", default=[16, 64], help="besides 1 (16 64)")
    add("-b", "--batches", type=positive, nargs="+", default=[BATCH, 1], help="tokens (512 1)")
    add("-d", "--depth", type=int, default=0, help="tokens already in the cache (0)")
    add("-r", "--repeats", type=positive, default=3, help="the least time counts (%(default)s)")
    add("--bandwidth", type=positive, metavar="GB/S", help="limits the reading of weights")
    add("--measure", action="store_true", help="also time real threads, where there are the cores")
    add("--profile", action="store_true", help="give the time of each op")
    add("--shapes", action="store_true", help="the same, for each shape apart")
    add("--plugin", type=Path, help="another build than the installed one")
    options = parser.parse_args()
    options.models = options.models or ["qwen3", "qwen3moe"]
    for model in options.models:
        if model not in designs.STAND_INS and not Path(model).is_file():
            parser.error(f"{model} is not a file, nor one of {names}")
    if max(options.batches) > BATCH or max(options.threads) > lib.SIM_MAX_THREADS:
        parser.error(f"-b is at most {BATCH}, and -t at most {lib.SIM_MAX_THREADS}")
    if options.depth < 0:
        parser.error("-d is at least 0")
    return options


def _of_batch(recordings: Recordings, batch: int) -> dict[int, Recording]:
    return {threads: each for (tokens, threads), each in recordings.items() if tokens == batch}


def main() -> None:
    options = _arguments()
    threads = sorted({1, *options.threads})
    real = [count for count in threads if count <= (os.process_cpu_count() or 1)]
    machine = Machine(options.bandwidth or inf)
    print(f"{cpu_name()}; SIM0 on {target()}")
    for name in options.models:
        path = designs.make(options.folder, name) if name in designs.STAND_INS else Path(name)
        request = Request(
            path, options.batches, threads, options.depth, options.repeats, options.plugin
        )
        recorded = record(request, pieces=True)
        measured = record(replace(request, threads=real), pieces=False) if options.measure else {}
        for batch in options.batches:
            study = report.Study(_of_batch(recorded, batch), _of_batch(measured, batch), machine)
            tables = [report.scaling_table(study)]
            if options.profile or options.shapes:
                tables.append(report.profile_table(study, options.shapes))
            section(f"{Path(name).stem}, {batch} token{'s' * (batch > 1)}", *tables)


if __name__ == "__main__":
    try:
        main()
    except (PluginError, backend.BackendError, OSError) as error:
        sys.exit(f"benchmark: {error}")

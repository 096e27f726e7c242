"""Times whole models on SIM0, beside llama.cpp and ik_llama.cpp, and prints Markdown tables.

The contenders have their default settings, must agree on the logits, and then run in turns.
Run it on an idle machine. A named model can be scaled to another width, as in qwen3@2560.
"""

import argparse
import sys
from pathlib import Path

import gguf

import backend
from backend.devices.sim.extension import lib, target
from benchmarks.ik.process import check_folder
from benchmarks.model import designs, memory, report, works
from benchmarks.model.measure import LLAMA, PEERS, READ_LIMIT, measure
from benchmarks.reporting import cpu_name, markdown, section, times
from ggml_sim import PluginError
from ggml_sim.cli import positive
from ggml_sim.python_host import PythonHost
from testops.errors import UsageError
from testops.files.text import write_new
from testops.report import chart


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.model", description=__doc__)
    add, names = parser.add_argument, ", ".join(designs.STAND_INS)
    add("models", nargs="*", metavar="MODEL", help=f"a GGUF file, or (default: all of) {names}")
    kinds = f"all, or some of {works.ALL} (%(default)s)"
    add("-w", "--works", type=works.parse, default="prompt,generate", metavar="LIST", help=kinds)
    add("--folder", type=Path, default=Path("models"), help="keeps the named models (%(default)s)")
    add("--make", action="store_true", help="only write the named models")
    add("--ik", type=Path, metavar="FOLDER", help="where pip put ik-llama-cpp-python")
    add("-t", "--threads", type=positive, default=lib.sim_default_threads())
    add("-d", "--depths", type=int, nargs="+", default=[0], help="tokens already in the cache (0)")
    add("-p", "--prompt", type=positive, default=memory.PROMPT, help="its tokens (%(default)s)")
    add("-n", "--tokens", type=positive, default=32, help="tokens to generate (%(default)s)")
    add("-r", "--repeats", type=positive, default=3, help="turns (%(default)s)")
    add("--cache", default="f16", help="the type of the KV cache (%(default)s)")
    add("--plugin", type=Path, help="another build than the installed one")
    add("--memory", action="store_true", help="measure peak memory instead")
    add("--chart", type=Path, metavar="FILE", help="draw the ratios as .png, .svg or .pdf")
    add("--overwrite", action="store_true", help="let --chart replace a file")
    options = parser.parse_args()
    if options.models and options.models[0].endswith(".so"):  # as 0.1.0 named the plugin
        options.plugin = Path(options.models.pop(0))
    options.models = options.models or list(designs.STAND_INS)
    for model in options.models:
        if not designs.is_stand_in(model) and not Path(model).is_file():
            parser.error(f"{model} is not a file, nor one of {names}")
    if max(options.prompt, options.tokens) > memory.PROMPT or min(options.depths) < 0:
        parser.error(f"-p and -n are at most {memory.PROMPT}, and depths at least 0")
    if options.cache.upper() not in gguf.GGMLQuantizationType.__members__:
        parser.error(f"there is no type {options.cache}")
    if all(work.is_batch for work in options.works):
        options.ik = None  # it is timed on one sequence only
    return options


def _time(models: list[tuple[str, Path]], options: argparse.Namespace) -> int:
    peers = PEERS if options.ik else [LLAMA]
    results = []
    for name, path in models:
        for depth in options.depths:
            label = f"{name} at depth {depth}" if depth else name
            results.append(result := measure(label, path, depth, options))
            ratios = (times(result.ratio(work, peer)) for peer in peers for work in result.rates)
            print(label, *filter(None, ratios), file=sys.stderr)
    setup = f"{cpu_name()}, {options.threads} threads; SIM0 on {target()}; {PythonHost.name}"
    batches = [work for work in options.works if work.is_batch]
    singles = [work for work in options.works if not work.is_batch]
    section("Machine", setup)
    if singles:
        table = report.ratios_table(results, singles, [*peers, READ_LIMIT])
        section("Ratios", table, report.over_the_faster_peer(results))
    if batches:
        section("Small batches", report.ratios_table(results, batches, [LLAMA, READ_LIMIT]))
    section("Rates", report.rates_table(results, peers))
    if options.chart:
        image = chart.draw(setup, report.panels(results, options.works), options.chart.suffix)
        write_new(options.chart, image, overwrite=options.overwrite)
    if wrong := [f"{r.label} (NMSE {r.error:.0e})" for r in results if not r.agrees]:
        raise UsageError(f"SIM0's logits differ from llama.cpp's: {', '.join(wrong)}")
    return 0


def main() -> int:
    options = _arguments()
    if options.chart:
        chart.check_path(options.chart, options.overwrite)
    if options.ik:
        check_folder(options.ik)
    models = [
        (name, designs.make(options.folder, name))
        if designs.is_stand_in(name)
        else (Path(name).stem, Path(name))
        for name in options.models
    ]
    if options.make:
        print(*(path for _, path in models), sep="\n")
        return 0
    backend.load_plugin(options.plugin)
    if not options.memory:
        return _time(models, options)
    rows = [row for _, path in models for row in memory.memory_rows(path, options)]
    print(markdown(rows, ["Model", "mmap", "llama.cpp, MiB", "SIM0, MiB", "Ratio"]))
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (UsageError, PluginError, backend.BackendError, OSError) as error:
        sys.exit(f"benchmark: {error}")

"""Compare SIM0 with plain llama.cpp on a small random model of every architecture.

The status is 1 if any model's outputs differ, or if over 5% of the models need several splits.
"""

import argparse
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import gguf

from benchmarks.architectures.compare import Outcome, compare
from benchmarks.architectures.files import SMALL, architectures, write
from benchmarks.gguf_files import make_once
from benchmarks.synthetic import Design
from ggml_sim import PluginError
from ggml_sim.cli import positive

SIZES = "layers width hidden heads kv_heads vocabulary experts experts_used context"
LEAST_WHOLE = 0.95


def _line(outcome: Outcome) -> str:
    if outcome.problem:
        return f"{'FAIL' if outcome.built else 'not built'}: {outcome.problem}"
    errors = "".join(f"{error:9.0e}" for error in outcome.errors)
    return f"{outcome.splits:6}{errors:18}  {'OK' if outcome.agrees else 'FAIL'}"


def _report(names: list[str], design: Design, flash: bool) -> bool:
    print(f"{'NMSE of':>42}\n{'architecture':18}splits   prompt   tokens")
    outcomes = []
    for name in names:
        outcomes.append(compare(name, design, flash))
        print(f"{name:18}{_line(outcomes[-1])}", flush=True)
    built = sum(outcome.built for outcome in outcomes)
    agree = sum(outcome.agrees for outcome in outcomes)
    whole = sum(outcome.splits == 1 for outcome in outcomes)
    print(f"\n{built} of {len(names)} were built. {agree} agree, and {whole} run in one split.")
    return agree == built > 0 and whole >= LEAST_WHOLE * built


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.architectures", description=__doc__)
    option = parser.add_argument
    option("names", nargs="*", metavar="ARCHITECTURE", help="default: all")
    option("--save", type=Path, metavar="FOLDER", help="write the models there, and run nothing")
    option("--type", type=str.upper, default=SMALL.kind, help="of the matrices (%(default)s)")
    option("--no-flash", action="store_true", help="turn flash attention off")
    for size in SIZES.split():
        option(f"--{size.replace('_', '-')}", type=positive, default=getattr(SMALL, size))
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(architectures())):
        parser.error(f"llama.cpp has no {', '.join(unknown)}. It has {', '.join(architectures())}")
    if options.type not in gguf.GGMLQuantizationType.__members__:
        parser.error(f"there is no type {options.type}")
    names = options.names or architectures()
    sizes = {size: getattr(options, size) for size in SIZES.split()}
    design = replace(SMALL, kind=options.type, embedding_kind=options.type, **sizes)
    if not options.save:
        return int(not _report(names, design, not options.no_flash))
    for name in names:
        path = options.save / f"{name}-{design.layers}x{design.width}-{design.kind}.gguf"
        if path.exists():
            parser.error(f"{path} exists")
        try:
            print(make_once(path, partial(write, name, design=design)))
        except PluginError as error:
            parser.exit(1, f"{error}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""The flags of the modes that run cases."""

import argparse
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from testops.errors import UsageError

MODES = {
    "test": "(default) check each case against the float64 reference",
    "grad": "check a ggml device's backward graph against differences of the reference",
    "perf": "check each case, then time it",
    "support": "ask which cases a backend takes; a matrix for several backends",
    "fuzz": "test seeded random cases for a given time",
    "replay": "test the saved inputs of each BUNDLE that --save-failures wrote",
}
_MAX_DEFAULT_JOBS = 8
_CHECKING = ("test", "fuzz", "replay")
_MODES_OF_FLAG = {
    "test_file": ("test", "grad", "perf", "support"),
    "shrink": _CHECKING,
    "save_failures": _CHECKING,
    "quiet": (*_CHECKING, "grad", "support"),
    "seconds": ("fuzz", "perf"),
    "count": ("fuzz",),
    **dict.fromkeys(("vs", "cold", "save", "compare", "chart", "overwrite"), ("perf",)),
}
_EXAMPLES = """examples:
  python -m testops test -b SIM0 -o SOFT_MAX
  python -m testops test -b my_backend.py:Mine -p 'type=f16' --shrink
  python -m testops test -b ggml:CPU --ggml-lib DIR --test-file upstream.log
  python -m testops perf -b SIM0 --vs torch:cpu -o MUL_MAT --cold
"""


class Parser(argparse.ArgumentParser):
    """Reports a bad command line in one line."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see --help)")


def whole_number(low: int, high: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return int(text)

    return integer


seed_number = whole_number(0, 2**63 - 1)


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number of seconds")
    return float(text)


def shard(text: str) -> tuple[int, int]:
    index, _, count = (part.strip() for part in text.partition("/"))
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise argparse.ArgumentTypeError(f"{text} is not I/N with I from 1 to N")
    return int(index), int(count)


def add_backend_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("backend").add_argument
    add(
        "-b",
        "--backend",
        action="append",
        metavar="NAME,...",
        help="SIM0 (default), CPU, ggml:DEVICE, torch:DEVICE, a registered name or FILE.py:Class",
    )
    add("--threads", type=whole_number(1, 256), metavar="N", help="threads of each backend")
    add("--profile", metavar="NAME", help="make SIM0 stand in for an NPU, such as ascend910b")
    add("--cores", type=int, metavar="N", help="override the profile's vector cores")
    add("--buffer-size", type=int, metavar="BYTES", help="override its unified buffer")
    add("--ggml-lib", type=Path, metavar="DIR", help="libggml's folder (else llama-cpp-python's)")
    add("--ggml-repack", action="store_true", help="put weights in ggml's repacked buffers")


def _add_selection_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("cases").add_argument
    add("--load", type=Path, action="append", metavar="FILE", help="a Python file that adds ops")
    add("-o", "--ops", action="append", metavar="OP,...", help="ops, regexes or whole case strings")
    add("-p", "--params", metavar="REGEX", help="keep the cases whose parameters match")
    add(
        "--test-file",
        action="append",
        type=Path,
        metavar="FILE",
        help="take the cases from a log, upstream's CSV or exported graph, or a PyPTO .json file",
    )
    add("--shard", type=shard, default=(1, 1), metavar="I/N", help="run part I of N, from 1")
    add("--seed", type=seed_number, default=0, metavar="N", help="(default 0)")
    add("--count", type=whole_number(1, 10**9), metavar="N", help="fuzz: draw this many cases")
    add(
        "--seconds",
        type=seconds,
        metavar="S",
        help="fuzz: stop after this long (default 10); perf: time each case for this long (0.5)",
    )
    add("--list-ops", action="store_true", help="list the ops that have cases")
    add("--show-coverage", action="store_true", help="list ggml's ops with and without cases")


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running and reporting").add_argument
    add(
        "-j",
        "--jobs",
        type=whole_number(0, 256),
        metavar="N",
        help="worker processes (default: one a core, up to 8; perf: 1); 0 for none, to debug",
    )
    add("--timeout", type=seconds, default=60.0, metavar="S", help="when a case has hung (60)")
    add("--output", choices=("console", "csv", "sql", "json", "junit"), default="console")
    add("--hide-unsupported", action="store_true", help="count those cases but print no line")
    add("-q", "--quiet", action="store_true", help="console: only failures and the summary")
    add("--baseline", type=Path, metavar="FILE", help="fail only on what this JSON report lacks")
    add("--shrink", action="store_true", help="reduce each failure to a smallest failing case")
    add("--save-failures", type=Path, metavar="DIR", help="write a repro bundle for each failure")

    add = parser.add_argument_group("perf").add_argument
    add("--vs", action="append", metavar="NAME,...", help="time these backends too, in turns")
    add("--cold", action="store_true", help="keep the inputs out of cache")
    add("--save", type=Path, metavar="FILE", help="save the timings as JSON")
    add("--compare", type=Path, metavar="FILE", help="compare with saved timings")
    add("--chart", type=Path, metavar="FILE", help="draw the timings as .png, .svg or .pdf")
    add("--overwrite", action="store_true", help="let --save and --chart replace a file")


def share_cores(args: argparse.Namespace) -> None:
    """Settles the numbers of jobs and threads. Call it before NumPy is imported."""
    cores = len(os.sched_getaffinity(0))
    if args.jobs is None:
        args.jobs = 1 if args.mode == "perf" else min(cores, _MAX_DEFAULT_JOBS)
    blas_threads = args.threads or cores
    if args.jobs > 1:
        blas_threads = max(1, cores // args.jobs)
        args.threads = args.threads or max(2, blas_threads)  # one thread would hide races
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, str(blas_threads))
    # An idle BLAS thread otherwise spins for about 0.1 s, on a core that the kernel needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def parse(argv: list[str], other_commands: dict[str, str]) -> argparse.Namespace:
    modes = "".join(f"  {name:9}{about}\n" for name, about in (MODES | other_commands).items())
    parser = Parser(
        prog="python -m testops",
        usage="%(prog)s [MODE] [options]",
        description=f"Tests and times tensor backends.\n\nmodes:\n{modes}",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("mode", nargs="?", default="test", help=argparse.SUPPRESS)
    parser.add_argument("bundles", nargs="*", type=Path, help=argparse.SUPPRESS)
    add_backend_options(parser)
    _add_selection_options(parser)
    _add_run_options(parser)
    args = parser.parse_intermixed_args(argv)

    if args.mode not in MODES:
        parser.error(f"unknown mode {args.mode!r}; use {', '.join(MODES | other_commands)}")
    if args.mode == "perf" and (args.jobs or 0) > 1:
        parser.error("perf times one case at a time, so -j is 0 or 1")
    if args.mode == "replay" and not args.bundles:
        parser.error("replay needs a bundle, or a folder of bundles")
    if args.mode != "replay" and args.bundles:
        parser.error(f"unexpected argument {str(args.bundles[0])!r}")
    for flag, allowed in _MODES_OF_FLAG.items():
        if getattr(args, flag) and args.mode not in allowed:
            parser.error(f"--{flag.replace('_', '-')} applies to {', '.join(allowed)} only")
    return args

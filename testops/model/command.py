"""The command line of `testops model`. NumPy is imported only once its threads are settled."""

import argparse
from pathlib import Path

from testops import options
lazy from testops.model import session

_USAGE = """%(prog)s [options] MODEL.gguf
       %(prog)s [options] -- PROGRAM [ARGUMENT ...]"""
_ABOUT = """Runs a model, or any ggml program, on the CPU, and checks a backend on each node of its
graphs and on runs of them, with the real weights and activations."""
_PROMPT = "The old lighthouse keeper counted 1,024 ships that winter, and wrote:"
_TOKENS = 2
_JOBS = 2  # each may hold a layer and the largest matrix


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = options.Parser(prog="python -m testops model", usage=_USAGE, description=_ABOUT)
    parser.add_argument("model", nargs="?", type=Path, help=argparse.SUPPRESS)
    options.add_backend_options(parser)
    count = options.whole_number(0, 10**9)

    add = parser.add_argument_group("for MODEL.gguf").add_argument
    add("--prompt", metavar="TEXT", help="(default: one sentence)")
    add("-n", "--tokens", type=count, metavar="N", help=f"to generate after it ({_TOKENS})")

    add = parser.add_argument_group("running and reporting").add_argument
    add("--skip", type=count, default=0, metavar="N", help="pass over the first N graphs")
    add("--graphs", type=options.whole_number(1, 10**9), metavar="N", help="stop after N more")
    add("--seed", type=options.seed_number, default=0, metavar="N", help="of the rows sampled (0)")
    add(
        "-j",
        "--jobs",
        type=options.whole_number(0, 256),
        default=_JOBS,
        metavar="N",
        help="workers (%(default)s)",
    )
    add(
        "--timeout",
        type=options.seconds,
        default=120.0,
        metavar="S",
        help="when a run has hung (120)",
    )
    add(
        "--save-failures",
        type=Path,
        default=Path("testops-failures"),
        metavar="DIR",
        help="where bundles go (%(default)s)",
    )
    add("--chart", type=Path, metavar="FILE", help="draw the shares by layer: .png, .svg or .pdf")
    add("--overwrite", action="store_true", help="let --chart replace a file")

    end = argv.index("--") if "--" in argv else len(argv)
    args = parser.parse_args(argv[:end])
    args.mode, args.program = "model", argv[end + 1 :]
    if bool(args.model) == bool(args.program):
        parser.error("give either a model file, or -- and a program")
    if args.program and (args.prompt, args.tokens) != (None, None):
        parser.error("--prompt and --tokens are for a model file; a program has flags of its own")
    args.prompt = _PROMPT if args.prompt is None else args.prompt
    args.tokens = _TOKENS if args.tokens is None else args.tokens
    return args


def main(argv: list[str]) -> int:
    args = _parse(argv)
    options.share_cores(args)
    return session.run(args)

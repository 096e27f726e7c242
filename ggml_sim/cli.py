"""Runs ggml programs, such as llama.cpp's and whisper.cpp's, on SIM0."""

import argparse
import signal
import sys
from pathlib import Path

from ggml_sim import PluginError, __version__, launch, plugin_path
lazy from ggml_sim import compare


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ggml-sim", description=__doc__)
    parser.add_argument("--version", action="version", version=f"ggml-sim {__version__}")
    add = parser.add_subparsers(dest="command", required=True).add_parser
    run = add("run", help="start a program with the plugin in use")
    run.add_argument("program", metavar="PROGRAM")
    run.add_argument("arguments", metavar="...", nargs=argparse.REMAINDER, help="its arguments")
    add("path", help="print the plugin's path")
    option = add("compare", help="time a model with and without the plugin").add_argument
    option("model", metavar="MODEL.gguf", type=Path)
    option("-t", "--threads", type=positive, help="default: one for each physical core")
    option(
        "--host",
        choices=["llama-bench", "llama-cpp-python"],
        help="default: the first of these that is installed",
    )
    option("--seconds", type=positive, default=45, help="about how long to spend timing (45)")
    return parser


def _dispatch(argv: list[str]) -> int:
    # argparse would drop a `--` that is meant for the program.
    if argv[:2] == ["run", "--"] and argv[2:]:
        return launch.run(argv[2:])
    options = _parser().parse_args(argv[:2] if argv[:1] == ["run"] else argv)
    if options.command == "run":
        return launch.run(argv[1:])
    if options.command == "path":
        print(plugin_path())
        return 0
    return compare.report(options.model, options.host, options.threads, options.seconds)


def main() -> int:
    try:
        return _dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (PluginError, OSError) as error:
        path = getattr(error, "filename", None)
        reason = f"{path}: {error.strerror}" if path and isinstance(error, OSError) else error
        print(f"ggml-sim: {str(reason).rstrip()}", file=sys.stderr)
        return 2

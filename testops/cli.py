"""The command line. NumPy is imported only once its threads are settled."""

import importlib
import io
import os
import signal
import sys

from testops import options
from testops.errors import UsageError
lazy from backend import BackendError
lazy from testops.report import listing
lazy from testops.running import extensions, session
lazy from testops.spec.params import CaseError

# Commands with flags of their own. Each module has `main(argv) -> int`.
COMMANDS = {
    "model": ("testops.model.command", "check each node of a model's own graphs, on its real data"),
    "tiling": ("testops.npu.tiling", "print how an NPU profile cuts a CASE"),
    "golden": ("testops.npu.golden", "write, run or check a case's golden folder"),
}


def _dispatch(argv: list[str]) -> int:
    if argv and argv[0] in COMMANDS:
        module, _ = COMMANDS[argv[0]]
        return int(importlib.import_module(module).main(argv[1:]))
    args = options.parse(argv, {name: about for name, (_, about) in COMMANDS.items()})
    options.share_cores(args)
    extensions.load(args.load or ())
    if args.list_ops:
        listing.list_ops()
    elif args.show_coverage:
        listing.show_coverage()
    else:
        return session.run(args)
    return 0


def _complain(message: str, status: int) -> int:
    print("testops:", " ".join(message.split()), file=sys.stderr)
    return status


def _drop_output() -> None:
    """Python would otherwise try to flush it once more on its way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    try:
        return _dispatch(argv)
    except KeyboardInterrupt:
        return _complain("interrupted", 128 + signal.SIGINT)
    except BrokenPipeError:
        _drop_output()
        return 128 + signal.SIGPIPE
    except OSError as error:
        _drop_output()
        return _complain(f"{error.filename or 'error'}: {error.strerror or error}", 2)
    except MemoryError:
        return _complain("out of memory", 2)
    except Exception as error:
        if not isinstance(error, UsageError | BackendError | CaseError):
            raise
        return _complain(str(error), 2)

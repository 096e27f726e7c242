"""`ggml-sim run`: becomes the program, so that its signals and exit status need no passing on."""

import fcntl
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence

from ggml_sim import plugin_path

NOT_RUNNABLE, NOT_FOUND = 126, 127  # as a shell has them
_BEYOND_SCRIPTS = 50  # a shell script takes low descriptors for its own use, as in `exec 4>&2`
# As -dev and -ot would name it, and a prompt or a model's path would not.
_NAMES_SIM0 = re.compile(r"(^|[=,]|^\w+/)SIM0(_[A-Z]+)?($|,|/\w+$)", re.IGNORECASE)

# Outlives the program, as no child of it. $1 is the token, which the plugin removes when it first
# computes; the pipe on descriptor 3 closes when the program ends.
_WATCHER = """exec 3<&0 </dev/null; trap '' HUP INT TERM PIPE
(read -r _ <&3; [ -d "$1" ] && { printf '%s\\n' "$2" >&2; rmdir "$1"; }) &"""


def _append(environment: dict[str, str], name: str, entry: object) -> None:
    environment[name] = ":".join(filter(None, [environment.get(name), str(entry)]))


def environment_for(command: Sequence[str], inherited: Mapping[str, str]) -> dict[str, str]:
    """Has the plugin loaded, and names no device: the program chooses as it always does."""
    plugin = plugin_path()
    environment = {**inherited, "GGML_SIM_RUN_PLUGIN": str(plugin)}
    if not environment.get("GGML_BACKEND_PATH"):
        environment["GGML_BACKEND_PATH"] = str(plugin)
    preload = plugin.with_stem(f"{plugin.stem}-preload")
    if preload.exists():
        if " " in str(preload):  # which would end its entry in LD_PRELOAD
            _append(environment, "LD_LIBRARY_PATH", preload.parent)
        _append(environment, "LD_PRELOAD", preload.name if " " in str(preload) else preload)
    settings = (value for name, value in inherited.items() if name.startswith("LLAMA_ARG_"))
    if any(_NAMES_SIM0.search(text) for text in (*command[1:], *settings)):
        environment.pop("GGML_SIM_RUN_GIVES_WAY", None)
    else:
        environment["GGML_SIM_RUN_GIVES_WAY"] = "1"
    return environment


def _watch(token: str, message: str) -> None:
    reading, writing = os.pipe()
    subprocess.run(
        ["/bin/sh", "-c", _WATCHER, "sh", token, message],
        stdin=reading,
        stdout=subprocess.DEVNULL,
        env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
        start_new_session=True,
        check=True,
    )
    fcntl.fcntl(writing, fcntl.F_DUPFD, _BEYOND_SCRIPTS)  # only this copy survives exec


def run(command: Sequence[str]) -> int:
    """Returns only if the program cannot be started."""
    environment = environment_for(command, os.environ)
    token = environment["GGML_SIM_RUN_TOKEN"] = tempfile.mkdtemp(prefix="ggml-sim-")
    unused = f"ggml-sim: {os.path.basename(command[0])} ended without using SIM0"
    environment |= {"GGML_SIM_RUN_UNUSED": unused, "GGML_SIM_RUN_PID": str(os.getpid())}
    _watch(token, unused)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0] or " ", [command[0] or " ", *command[1:]], environment)
    except OSError as error:
        os.rmdir(token)
        print(f"ggml-sim: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE

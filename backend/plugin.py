"""Loading a backend plugin into llama-cpp-python, which loads none by itself."""

import os

from backend.errors import Unavailable


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Adds the plugin's devices to llama-cpp-python. Call it before loading a model."""
    from backend.devices.ggml import library  # which takes a while, and few need

    if not os.path.isfile(path):
        raise Unavailable(f"there is no file {path}; `python build.py --ggml-src DIR` builds it")
    if not library.load(None).ggml_backend_load(os.fsencode(os.path.abspath(path))):
        raise Unavailable(f"ggml did not load {path}; the reason is on stderr")

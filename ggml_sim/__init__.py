"""SIM0 in the ggml programs that you already have: the plugin, and the `ggml-sim` command.

Little is imported here, so that `ggml-sim run` starts at once.
"""

import os
from pathlib import Path
from typing import Any

__all__ = ["PluginError", "load_llama", "plugin_path"]
__version__ = "0.1.0"


class PluginError(Exception):
    """The plugin is missing, or a host could not use it."""


def plugin_path() -> Path:
    """The installed `libggml-sim.so`."""
    path = Path(__file__).resolve().with_name("libggml-sim.so")
    if not path.is_file():
        raise PluginError(f"{path} is not built: run `pip install .` or `python build.py`")
    return path


def load_llama(model: str | os.PathLike[str], **settings: Any) -> Any:
    """A `llama_cpp.Llama` that runs on SIM0.

    Parameters
    ----------
    model
        A GGUF file.
    **settings
        Arguments of `llama_cpp.Llama`. Its defaults hold, except that every layer is offloaded,
        flash attention is on, and tokens are generated on as many threads as SIM0 uses by default.

    Raises
    ------
    backend.Unavailable
        If llama-cpp-python is not installed, or its ggml refuses the plugin.
    """
    import backend
    from backend.devices.sim.extension import lib

    backend.load_plugin()
    from llama_cpp import Llama

    threads = settings.get("n_threads") or lib.sim_default_threads()
    defaults = {"n_gpu_layers": -1, "flash_attn": True}
    defaults |= {"n_threads": threads, "n_threads_batch": threads}
    return Llama(os.fspath(model), **defaults | settings)

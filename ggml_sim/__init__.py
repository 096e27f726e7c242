"""SIM0 in the ggml programs that you already have: the plugin, and the `ggml-sim` command.

Little is imported here, so that `ggml-sim run` starts at once.
"""

import os
from pathlib import Path
from typing import Any
lazy from ctypes import CFUNCTYPE, c_char_p, c_int, c_void_p

__all__ = ["PluginError", "load_llama", "plugin_path"]
__version__ = "0.2.0"


class PluginError(Exception):
    """The plugin is missing, or a host could not use it."""


def plugin_path() -> Path:
    """The installed `libggml-sim.so`."""
    path = Path(__file__).resolve().with_name("libggml-sim.so")
    if not path.is_file():
        raise PluginError(f"{path} is not built: run `pip install .` or `python build.py`")
    return path


def _load_into(library: Any) -> int | None:
    """Gives SIM0's default number of threads, or None while a run is being recorded. This does
    without our `backend`, since a program that serves a model often has a package of that name."""
    load = CFUNCTYPE(c_void_p, c_char_p)(("ggml_backend_load", library))
    find = CFUNCTYPE(c_void_p, c_void_p, c_char_p)(("ggml_backend_reg_get_proc_address", library))
    if not (registry := load(bytes(plugin_path()))):
        raise PluginError(f"ggml did not load {plugin_path()}; the reason is on stderr")
    default_threads = find(registry, b"sim_default_threads")
    return CFUNCTYPE(c_int)(default_threads)() if default_threads else None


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
    PluginError
        If llama-cpp-python is not installed, or its ggml refuses the plugin.
    """
    try:
        import llama_cpp
    except ImportError as error:
        raise PluginError(f"{error}: pip install llama-cpp-python") from None

    default_threads = _load_into(llama_cpp.llama_cpp._lib)
    threads = settings.get("n_threads") or default_threads
    defaults = {"n_gpu_layers": -1, "flash_attn": True, "n_threads_batch": threads}
    return llama_cpp.Llama(os.fspath(model), **defaults | settings | {"n_threads": threads})

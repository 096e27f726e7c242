"""Loading a backend plugin into llama-cpp-python, which loads none by itself."""

import os

from backend.errors import Unavailable
from ggml_sim import PluginError, plugin_path
lazy from backend.devices.ggml import library  # which takes a while, and few need


def load_plugin(path: str | os.PathLike[str] | None = None) -> None:
    """Adds a plugin's devices to llama-cpp-python. Call it before loading a model.

    Parameters
    ----------
    path
        The plugin's library: by default SIM0's, as installed. Loading it again does nothing.

    Raises
    ------
    Unavailable
        If the file or llama-cpp-python is missing, or its ggml and the plugin refuse each other.
    """
    try:
        path = plugin_path() if path is None else path
    except PluginError as error:
        raise Unavailable(str(error)) from None
    if not os.path.isfile(path):
        raise Unavailable(f"there is no file {path}; with no argument, SIM0's plugin is loaded")
    if not library.load(None).ggml_backend_load(os.fsencode(os.path.abspath(path))):
        raise Unavailable(f"ggml did not load {path}; the reason is on stderr")

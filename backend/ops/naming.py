"""Makes a function that a family built for a row look like one written by hand."""

import inspect
from collections.abc import Callable
from typing import Any


def published[F: Callable[..., Any]](function: F, name: str, summary: str) -> F:
    """Names it `backend.<name>`, and puts the row's summary before the family's docstring."""
    function.__module__ = "backend"
    function.__name__ = function.__qualname__ = name
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
    function.__doc__ = f"{summary}\n\n{inspect.getdoc(function)}"
    return function

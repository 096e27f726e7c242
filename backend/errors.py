"""Errors. Each has an aclnn-style `code` and is also the built-in error that NumPy would raise."""

from collections.abc import Iterable
lazy import difflib


class BackendError(Exception):
    """The base of every error that `backend` raises. `code` is aclnn's status for it."""

    code = 561000  # ACLNN_ERR_INNER


class MissingArgument(BackendError, TypeError, ValueError):
    """A required argument, input or extent is None or absent."""

    code = 161001  # ACLNN_ERR_PARAM_NULLPTR


class InvalidArgument(BackendError):
    """An argument breaks a rule. The base of the errors for values, types and indices."""

    code = 161002  # ACLNN_ERR_PARAM_INVALID


class InvalidValue(InvalidArgument, ValueError):
    """A shape, a layout or a parameter is not one that the call takes."""


class InvalidType(InvalidArgument, TypeError):
    """An argument, or the type of its elements, is not one that the call takes."""


class InvalidIndex(InvalidArgument, IndexError):
    """An index is out of range."""


class InvalidAxis(InvalidValue, InvalidIndex):
    """An axis is out of range."""


class UnknownBackend(InvalidValue):
    """No backend has that name. `backend.available()` lists the fixed names."""


class Unsupported(InvalidValue):
    """No listed backend takes a node. aclnn too reports an unsupported type as invalid."""


class Unavailable(BackendError, RuntimeError):
    """A backend cannot be opened: its extension, library or package is missing or broken."""

    code = 361001  # ACLNN_ERR_RUNTIME_ERROR


class OutOfMemory(BackendError, MemoryError):
    """An allocation failed."""

    code = 361001


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    spellings = {other.lower(): other for other in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    if nearest:
        return f"did you mean {spellings[nearest[0]]}?"
    return f"choose from {', '.join(spellings.values()) or 'nothing'}"

"""Errors. Each has an aclnn-style `code` and is also the built-in error that NumPy would raise."""

from collections.abc import Iterable
lazy import difflib


class BackendError(Exception):
    code = 561000  # ACLNN_ERR_INNER


class MissingArgument(BackendError, TypeError, ValueError):
    code = 161001  # ACLNN_ERR_PARAM_NULLPTR


class InvalidArgument(BackendError):
    code = 161002  # ACLNN_ERR_PARAM_INVALID


class InvalidValue(InvalidArgument, ValueError):
    pass


class InvalidType(InvalidArgument, TypeError):
    pass


class InvalidIndex(InvalidArgument, IndexError):
    pass


class InvalidAxis(InvalidValue, InvalidIndex):
    pass


class UnknownBackend(InvalidValue):
    pass


class Unsupported(InvalidValue):
    """No listed backend takes a node. aclnn too reports an unsupported type as invalid."""


class Unavailable(BackendError, RuntimeError):
    """A backend cannot be opened: its extension, library or package is missing or broken."""

    code = 361001  # ACLNN_ERR_RUNTIME_ERROR


class OutOfMemory(BackendError, MemoryError):
    code = 361001


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    spellings = {other.lower(): other for other in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    if nearest:
        return f"did you mean {spellings[nearest[0]]}?"
    return f"choose from {', '.join(spellings.values()) or 'nothing'}"

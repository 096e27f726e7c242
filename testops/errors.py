"""The error that ends a command with one line and no traceback."""


class UsageError(ValueError):
    """A flag, file or backend that the command cannot work with."""

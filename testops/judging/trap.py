"""Says which operand a backend overran when it hits a guard page, just before the process dies."""

import ctypes
import os
import signal
from collections.abc import Callable

PREFIX = "overrun: "
_SA_SIGINFO = 4


class _Info(ctypes.Structure):
    """The start of Linux's `siginfo_t`."""

    _fields_ = (("numbers", ctypes.c_int * 3), ("address", ctypes.c_void_p))


_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(_Info), ctypes.c_void_p)


class _Action(ctypes.Structure):
    """`struct sigaction`. Python's own handlers are not told the address."""

    _fields_ = (
        ("handler", _Handler),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


_libc = ctypes.CDLL(None)
_armed = False
_locate: Callable[[int], str | None] | None = None


def _report(number: int, info: ctypes._Pointer[_Info], context: int) -> None:
    try:
        if _locate and (place := _locate(info.contents.address or 0)):
            os.write(2, f"\n{PREFIX}{place}\n".encode())
    finally:
        _libc.signal(number, None)
        os.kill(os.getpid(), number)


_ACTION = _Action(handler=_Handler(_report), flags=_SA_SIGINFO)


def arm() -> None:
    """Only for a process that is there to repeat a crash: this runs Python in a signal handler."""
    global _armed
    _armed = _libc.sigaction(signal.SIGSEGV, ctypes.byref(_ACTION), None) == 0


def watch(locate: Callable[[int], str | None]) -> None:
    """`locate` describes an address, if it lies beside an operand."""
    global _locate
    if _armed:
        _locate = locate

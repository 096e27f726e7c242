"""The kinds of failure, worst first."""

from enum import StrEnum


class Cause(StrEnum):
    CRASH = "a crash, a hang or an exception"
    OVERRUN = "a write outside the outputs"
    WRONG = "wrong on ordinary inputs"
    AFTER_OTHERS = "wrong only after earlier cases"
    UNSTEADY = "not the same in every run"
    EXTREME = "wrong on extreme inputs"
    MARGINAL = "barely over its bound"


MARGIN = 4.0  # "barely" is at most this many times the bound

"""What counts as right for a node of each op."""

from collections.abc import Callable
from dataclasses import dataclass

from testops.judging.carry import Carry, sampled
from testops.judging.trial import Trial
from testops.spec.values import Array

# The error that each element may have before it is rounded to its type. None asks for equality.
type Bound = Array | float | None
# Gives one bound for all of a node's outputs, or a tuple with one for each.
type Rule = Callable[[Trial], Bound | tuple[Bound, ...]]
# From the outputs that a backend gave: for each, where it is another answer that the rules allow.
type Excuse = Callable[[Trial, tuple[Array, ...]], tuple[Array, ...] | None]


def exact(trial: Trial) -> None:
    """The rule for an op that only moves or chooses values."""


@dataclass(frozen=True)
class Tolerance:
    bound: Rule
    # At most `bound`, and cheaper: an output within it passes without further work.
    quick: Rule | None = None
    excused: Excuse | None = None
    carry: Carry = sampled


_TOLERANCES: dict[str, Tolerance] = {}


def tolerate(
    ops: str,
    bound: Rule,
    *,
    quick: Rule | None = None,
    excused: Excuse | None = None,
    carry: Carry = sampled,
) -> None:
    """Sets the tolerance of the nodes of `ops`, which are names with spaces between them."""
    for op in ops.split():
        if op in _TOLERANCES:
            raise ValueError(f"{op} has a tolerance already")
        _TOLERANCES[op] = Tolerance(bound, quick, excused, carry)


def tolerance_of(op: str) -> Tolerance:
    if op not in _TOLERANCES:
        raise LookupError(f"{op} has no tolerance; give it one with tolerate()")
    return _TOLERANCES[op]

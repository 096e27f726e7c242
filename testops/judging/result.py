"""What became of a case, and how the outputs of one run decide that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from testops.data.inputs import plain
from testops.judging.cause import MARGIN, Cause
from testops.judging.compare import Comparison, Worst, clusters
from testops.judging.oracle import Expectation, compare
from testops.spec.record import Case
from testops.spec.values import Array, Value

# Below this, one unlucky cancellation decides the NMSE, and only the bounds apply.
NMSE_MIN_ELEMENTS = 16


class Status(StrEnum):
    OK = "OK"
    FAIL = "FAIL"
    NOT_SUPPORTED = "not supported"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Result:
    status: Status
    message: str = ""  # one line: why it failed, or why it did not run
    nmse: float | None = None
    worst: Worst | None = None
    where: str = ""  # what the wrong elements have in common
    cause: Cause | None = None  # of a failure
    upstream_passes: bool | None = None  # a failure, by test-backend-ops' rule on the same output

    @property
    def details(self) -> list[str]:
        """Lines that explain a failure, to follow the message."""
        if self.worst is None:
            return []
        output, position, expected, actual, bound = self.worst
        return [
            f"worst: {output}{list(position)} = {actual:.9g}, expected {expected:.9g}"
            + (f" within {bound:.3g}" if bound > 0 else ""),
            f"where: {self.where}",
        ]


@dataclass
class Evidence:
    """A result with the arrays behind it, by name, as far as the check came."""

    result: Result = field(default=Result(Status.OK))
    inputs: Mapping[str, Value] = field(default_factory=dict)
    comparisons: Sequence[Comparison] = ()

    @property
    def expected(self) -> dict[str, Array]:
        return {each.name: each.expected.reshape(each.shape) for each in self.comparisons}

    @property
    def actual(self) -> dict[str, Array]:
        return {each.name: each.actual.reshape(each.shape) for each in self.comparisons}

    @property
    def excess(self) -> dict[str, Array]:
        """Each element's error as a multiple of its bound."""
        return {each.name: each.excess() for each in self.comparisons}


def judge_outputs(
    case: Case,
    expected: Mapping[str, Expectation],
    outputs: Mapping[str, Value],
    evidence: Evidence,
) -> None:
    """Leaves the comparisons and their result in `evidence`."""
    actual = {name: plain(value) for name, value in outputs.items()}
    evidence.comparisons = comparisons = compare(expected, actual)
    nmse = max(comparison.nmse() for comparison in comparisons)
    evidence.result = Result(Status.OK, nmse=nmse)

    messages = []
    limit, size = case.record.max_nmse(case), comparisons[0].actual.size
    # Upstream's limits are for its own inputs, uniform ones.
    if nmse > limit and case.pattern == "uniform" and size >= NMSE_MIN_ELEMENTS:
        limit += comparisons[0].rounding_nmse()
        if nmse > limit:
            messages.append(f"NMSE = {nmse:.9f} > {limit:.9f}")
    if broken := next((each for each in comparisons if each.wrong.any()), None):
        messages.append(f"{np.count_nonzero(broken.wrong)} of {broken.wrong.size} elements wrong")
        where = clusters(broken.wrong, case.record.axes)
        evidence.result = Result(Status.FAIL, "", nmse, broken.worst(), where)
    if messages:
        stray = any(each.has_stray_special_value() for each in comparisons)
        upstream_passes = nmse <= case.record.max_nmse(case) and not stray
        cause = Cause.WRONG if case.pattern == "uniform" else Cause.EXTREME
        if upstream_passes and all(each.excess().max(initial=0) <= MARGIN for each in comparisons):
            cause = Cause.MARGINAL
        evidence.result = replace(
            evidence.result,
            status=Status.FAIL,
            message="; ".join(messages),
            cause=cause,
            upstream_passes=upstream_passes,
        )

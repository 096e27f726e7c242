"""Two verdicts on an output: PyPTO's, on the whole, and ours, on each element."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

import backend
from testops.data.inputs import plain
from testops.judging.compare import Comparison, clusters
from testops.judging.oracle import Expectation, compare
from testops.judging.rig import Rig
from testops.npu.golden.folder import Folder
from testops.spec.values import Array, Value

TOLERANCE = 1e-3  # an element is wrong when both its absolute and its relative error pass this
ELEMENTS_PER_WRONG_ONE = 1000
ZERO = 1e-6  # an element is a stray zero when it is at most this, and its golden value is more
MAX_STRAY_ZEROS = 1000


class Verdict(NamedTuple):
    passed: bool
    summary: str
    details: Sequence[str] = ()


def _near(golden: Array) -> Array:
    bound: Array = TOLERANCE * np.maximum(np.abs(golden), 1)
    return bound


def _located(
    comparison: Comparison, label: str, shape: tuple[int, ...], axes: Sequence[str]
) -> list[str]:
    if not comparison.wrong.any():
        return []
    worst = comparison.worst()
    position = list(worst.position[len(worst.position) - len(shape) :])
    return [
        f"worst: {label}{position} = {worst.actual:.9g}, expected {worst.expected:.9g}",
        f"where: {clusters(comparison.wrong, axes)}",
    ]


def _pypto(golden: Array, output: Array) -> tuple[Verdict, Comparison]:
    """PyPTO's `resultCmp`, in which no NaN is ever wrong. Our verdict sees to those."""
    comparison = Comparison("", "f64", golden, output)
    error = comparison.error
    comparison.wrong = (error > _near(golden)) | (np.isinf(error) & np.isfinite(golden))
    count, allowed = np.count_nonzero(comparison.wrong), error.size // ELEMENTS_PER_WRONG_ONE
    zeros = np.count_nonzero((np.abs(output) <= ZERO) & (np.abs(golden) > ZERO))
    summary = f"{count} of {error.size} elements wrong, {allowed} allowed"
    if zeros:
        summary += f"; {zeros} stray zeros, {MAX_STRAY_ZEROS} allowed"
    return Verdict(bool(count <= allowed and zeros <= MAX_STRAY_ZEROS), summary), comparison


class Judge:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._shapes = {n: o.shape for n, o in folder.case.record.outputs(folder.case).items()}
        stored = {n: each.read(folder.path / each.file) for n, each in folder.outputs.items()}
        self._golden = self._arrays(stored)
        self._expected: Mapping[str, Expectation] | None = None
        self._caveat = "the inputs are not in the folder"
        if any((folder.path / each.file).exists() for each in folder.inputs.values()):
            rig = Rig(folder.case)
            rig.load(folder.read_inputs())
            expected = rig.expectations(strict=False)
            self._caveat = "the golden values are not the right answer for these inputs"
            if not any(each.wrong.any() for each in compare(expected, self._golden)):
                self._expected = expected

    def _arrays(self, values: Mapping[str, Value]) -> dict[str, Array]:
        return {name: plain(value).reshape(self._shapes[name]) for name, value in values.items()}

    def _each_element(self, outputs: Mapping[str, Array]) -> list[Comparison]:
        if self._expected:
            return compare(self._expected, outputs)
        comparisons = []
        for name, golden in self._golden.items():
            type = self._folder.outputs[name].type
            is_exact = golden.dtype.kind in "iub"
            golden = golden if is_exact else golden.astype(np.float64)
            comparisons.append(Comparison(name, type, golden, outputs[name]))
            comparisons[-1].hold_to(
                None if is_exact else _near(np.nan_to_num(golden, posinf=0, neginf=0))
            )
        return comparisons

    def verdicts(self, values: Mapping[str, Value]) -> dict[str, Verdict]:
        """By a title. PyPTO has no block types, and its tolerance is too tight for them."""
        folder, outputs, verdicts = self._folder, self._arrays(values), {}
        operands = (*folder.inputs.values(), *folder.outputs.values())
        has_blocks = any(backend.dtype(each.type).is_block for each in operands)
        with np.errstate(all="ignore"):
            for ours in self._each_element(outputs):
                label, _, _, shape = folder.outputs[ours.name]
                place = (label, shape, folder.case.record.axes)
                details = _located(ours, *place)
                if not has_blocks:
                    pair = (self._golden[ours.name], outputs[ours.name])
                    verdict, theirs = _pypto(*(np.atleast_1d(x.astype(np.float64)) for x in pair))
                    if not details and not verdict.passed:
                        verdict = verdict._replace(details=_located(theirs, *place))
                    verdicts[f"{label} by PyPTO's rule"] = verdict
                count = np.count_nonzero(ours.wrong)
                summary = f"{count} of {ours.wrong.size} elements beyond their bounds"
                if not self._expected:
                    details.append(f"{self._caveat}, so each bound is PyPTO's tolerance")
                verdicts[f"{label} element by element"] = Verdict(not count, summary, details)
        return verdicts

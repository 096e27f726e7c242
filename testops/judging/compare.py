"""Comparing an output with its reference: NMSE, a bound for each element, and where it breaks."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from testops.judging.rounding import UNDERFLOW, UNIT, rounded_to, with_rounding
from testops.spec.values import Array

_PERIODS = (128, 64, 48, 32, 16, 8, 6, 4, 3, 2)


class Worst(NamedTuple):
    """The element that is furthest beyond its bound."""

    output: str
    position: tuple[int, ...]
    expected: float
    actual: float
    bound: float


class Comparison:
    """One output beside its reference. Block types come dequantized."""

    def __init__(self, name: str, type: str, expected: Array, actual: Array) -> None:
        self.name, self.type = name, type
        self.shape = actual.shape
        self.expected, self.actual = np.atleast_1d(expected, actual)
        self.error = np.subtract(self.actual, self.expected, dtype=np.float64)
        np.abs(self.error, out=self.error)
        self.allowed: Array = np.zeros(())
        self.wrong: Array = np.zeros(self.actual.shape, bool)
        self.excused: Array | None = None

    def hold_to(self, bound: Array | float | None) -> bool:
        """Marks the elements beyond the bound, or with None the unequal; True when none is."""
        if bound is None:
            wrong = self.actual != rounded_to(self.expected, self.type)
        else:
            self.allowed = with_rounding(bound, self.expected, self.type)
            wrong = ~(self.error <= self.allowed)
        if wrong.any():
            wrong[wrong] = ~self._same_special_value(wrong)
        self.wrong = wrong if self.excused is None else wrong & ~self.excused
        return not self.wrong.any()

    def nmse(self) -> float:
        """Upstream's figure, over the elements that are finite and not excused."""
        error, expected = self.error.ravel(), self.expected.astype(np.float64, copy=False).ravel()
        noise = float(error @ error)
        if self.excused is not None or not math.isfinite(noise):
            counted = np.isfinite(error)
            if self.excused is not None:
                counted &= ~np.broadcast_to(self.excused, self.error.shape).ravel()
            error, expected = error[counted], expected[counted]
            noise = float(error @ error)
        signal = float(expected @ expected)
        return noise / signal if signal else math.inf if noise else 0.0

    def has_stray_special_value(self) -> bool:
        """A NaN, or an infinity on one side only, either of which fails upstream's check."""
        return bool((self.wrong & ~np.isfinite(self.error)).any())

    def rounding_nmse(self) -> float:
        """The NMSE that rounding the right answer to a 16-bit type can cause by itself, or its
        underflow in f32."""
        if self.type not in ("f32", "f16", "bf16"):
            return 0.0
        finite = self.expected[np.isfinite(self.expected)]
        signal = float(finite @ finite)
        lost = finite.size * UNDERFLOW[self.type] ** 2 / signal if signal else 0.0
        return lost if self.type == "f32" else UNIT[self.type] ** 2 + lost

    def excess(self) -> Array:
        """Each element's error as a multiple of its bound: above 1 where it is wrong."""
        with np.errstate(all="ignore"):
            ratio = np.nan_to_num(self.error / self.allowed, nan=0.0, posinf=np.inf)
        broken = np.where(ratio > 1, ratio, np.inf)
        excess: Array = np.where(self.wrong, broken, np.where(ratio > 1, 0, ratio))
        return excess.reshape(self.shape)

    def worst(self) -> Worst:
        excess = self.excess().ravel()
        ties = np.flatnonzero(excess == excess.max())
        flat = ties[self.error.ravel()[ties].argmax()]
        return Worst(
            self.name,
            tuple(map(int, np.unravel_index(flat, self.shape))),
            self.expected.flat[flat].item(),
            self.actual.flat[flat].item(),
            float(np.broadcast_to(self.allowed, self.error.shape).flat[flat]),
        )

    def _same_special_value(self, where: Array) -> Array:
        """NaN for NaN, or the infinity that a value within the bound rounds to."""
        actual, expected = self.actual[where], self.expected[where]
        if expected.dtype.kind != "f":
            return np.zeros(actual.shape, bool)
        allowed = np.broadcast_to(self.allowed, where.shape)[where]
        outward = rounded_to(expected + np.copysign(np.nan_to_num(allowed), expected), self.type)
        same: Array = np.isnan(actual) & np.isnan(expected) | np.isinf(actual) & (actual == outward)
        return same


def clusters(wrong: Array, axes: Sequence[str]) -> str:
    """Says what the wrong elements have in common, axis by axis."""
    if wrong.all():
        return "everywhere"
    names = [*(f"axis {i} index" for i in range(wrong.ndim - len(axes))), *axes][-wrong.ndim :]
    found = []
    for axis, name in enumerate(names):
        others = tuple(i for i in range(wrong.ndim) if i != axis)
        hit = np.flatnonzero(wrong.any(axis=others))
        found.append(_cluster(name, hit, wrong.shape[axis], int(wrong.sum())))
    return ", ".join(filter(None, found)) or "scattered"


def _cluster(name: str, hit: Array, extent: int, total: int) -> str:
    first, last = int(hit[0]), int(hit[-1])
    if len(hit) == extent:
        return ""
    if len(hit) == 1:
        return f"the last {name} ({first})" if first == extent - 1 else f"{name} {first}"
    if last - first + 1 == len(hit):
        tile = next((t for t in _PERIODS if first % t == 0 and first and len(hit) < t), 0)
        tail = f" (the tail after tiles of {tile})" if tile and last == extent - 1 else ""
        return f"{name} {first} to {last}{tail}"
    for period in _PERIODS:
        # A few errors share a remainder by chance.
        if np.all(hit % period == first % period) and period ** (len(hit) - 1) >= 16:
            return f"{name} {first % period} of each tile of {period}"
    if len(hit) <= 4 and total >= 4 * len(hit):
        return f"{name} {' and '.join(map(str, hit))}"
    return ""

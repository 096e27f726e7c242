"""PyPTO's comparison of an output with its golden file, made strict about NaN."""

from typing import NamedTuple

import numpy as np

from testops.judging.compare import clusters
from testops.spec.values import Array

TOLERANCE = 1e-3  # an element is wrong when both its absolute and its relative error pass this
ELEMENTS_PER_WRONG_ONE = 1000


class Verdict(NamedTuple):
    passed: bool
    lines: list[str]


def judge(golden: Array, output: Array) -> Verdict:
    with np.errstate(all="ignore"):
        expected, actual = golden.astype(np.float64), output.astype(np.float64)
        error = np.abs(actual - expected)
        close = np.isfinite(error) & (error <= TOLERANCE * np.maximum(np.abs(expected), 1))
    wrong = ~(close | (actual == expected) | np.isnan(actual) & np.isnan(expected))
    count, allowed = np.count_nonzero(wrong), wrong.size // ELEMENTS_PER_WRONG_ONE
    nans = np.count_nonzero(wrong & np.isnan(actual))
    lines = [f"{count} of {wrong.size} elements wrong, {allowed} allowed"]
    if nans:
        lines[0] += f"; {nans} unexpected NaN, none allowed"
    if count:
        row, column = np.unravel_index(np.where(wrong, error, 0).argmax(), wrong.shape)
        found, wanted = actual[row, column], expected[row, column]
        lines.append(f"worst: c[{row}, {column}] = {found:.9g}, expected {wanted:.9g}")
        lines.append(f"where: {clusters(wrong, ('row', 'column'))}")
    return Verdict(bool(count <= allowed and not nans), lines)

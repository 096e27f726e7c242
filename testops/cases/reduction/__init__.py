"""Softmax, norms and sums."""

from testops.cases.reduction.norm import Norm, RmsNorm
from testops.cases.reduction.soft_max import SoftMax
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    SoftMax(),
    RmsNorm(),
    Norm(),
)

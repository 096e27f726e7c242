"""Softmax, norms and sums."""

from backend.ops.reduction.family import ROWS
from testops.cases.reduction.count_equal import CountEqual
from testops.cases.reduction.norm import GroupNorm, L2Norm, Norm, RmsNorm
from testops.cases.reduction.soft_max import SoftMax
from testops.cases.reduction.sums import Cumsum, OverAll, OverRows
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    SoftMax(),
    RmsNorm(),
    Norm(),
    L2Norm(),
    GroupNorm(),
    *((OverAll if row.whole else OverRows)(op, row) for op, row in ROWS.items()),
    Cumsum(),
    CountEqual(),
)

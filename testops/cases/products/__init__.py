"""Matrix products."""

from testops.cases.products.mul_mat import MulMat
from testops.cases.products.mul_mat_id import MulMatId
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    MulMat(),
    MulMatId(),
)

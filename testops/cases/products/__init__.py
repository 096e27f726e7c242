"""Matrix products."""

from testops.cases.products.hadamard import MulMatHadamard
from testops.cases.products.mul_mat import MulMat
from testops.cases.products.mul_mat_id import MulMatId
from testops.cases.products.out_prod import OutProd
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    MulMat(),
    MulMatHadamard(),
    MulMatId(),
    OutProd(),
)

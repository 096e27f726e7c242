"""The record of every op, by name, in the order of a run."""

from testops.cases.attention import Attention
from testops.cases.mul_mat import MulMat
from testops.cases.soft_max import SoftMax
from testops.op import Op

OPS: dict[str, Op] = {
    record.name: record
    for record in (
        SoftMax(),
        Attention(),
        MulMat(),
    )
}

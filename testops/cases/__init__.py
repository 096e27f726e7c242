"""The record of every op, by name, in the order of a run."""

import backend
from testops.cases.activation import Activation, Gated
from testops.cases.argmax import Argmax
from testops.cases.attention import Attention
from testops.cases.copy import Copy, SetRows
from testops.cases.elementwise import Binary, Scale
from testops.cases.gather import Gather
from testops.cases.get_rows import GetRows
from testops.cases.mul_mat import MulMat
from testops.cases.mul_mat_id import MulMatId
from testops.cases.norm import Norm, RmsNorm
from testops.cases.rope import Rope
from testops.cases.scatter_max import ScatterMax
from testops.cases.soft_max import SoftMax
from testops.op import Op

OPS: dict[str, Op] = {
    record.name: record
    for record in (
        SoftMax(),
        Attention(),
        MulMat(),
        MulMatId(),
        Argmax(),
        Gather(),
        GetRows(),
        ScatterMax(),
        Binary("ADD", backend.add),
        Binary("SUB", backend.sub),
        Binary("MUL", backend.mul),
        Binary("DIV", backend.div),
        Scale(),
        Copy(),
        SetRows(),
        RmsNorm(),
        Norm(),
        Rope(),
        Activation("SILU", backend.silu),
        Activation("GELU", backend.gelu),
        Gated("SWIGLU", backend.swiglu),
        Gated("GEGLU", backend.geglu),
    )
}

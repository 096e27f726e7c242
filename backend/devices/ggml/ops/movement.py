"""Ops that move or convert values, and compute nothing."""

from backend.devices.ggml.builder import (
    CPY_TARGETS,
    Built,
    Call,
    Operand,
    builds,
    dense,
    whole_rows,
)
from backend.devices.ggml.context import extents, require
from backend.devices.ggml.library import ffi
from backend.dtypes import BF16, F16, F32, FLOATS, DType

ffi.cdef("""
tensor ggml_set_rows(context, tensor, tensor, tensor);
""")


def _require_conversion(source: DType, target: DType) -> None:
    pair = {source, target}
    require(
        len(pair) == 1
        or pair <= {F32, F16, BF16}
        or (source in FLOATS and target.name in CPY_TARGETS)
        or (source.is_block and target is F32),
        f"ggml does not convert {source} to {target}",
    )


@builds("CPY")
def _cpy(call: Call, x: Operand) -> Built:
    y = call.destination()
    _require_conversion(x.dtype, y.dtype)
    if x.dtype.is_block or y.dtype.is_block:
        require(extents(x)[0] % y.dtype.block == 0, "ggml quantizes whole rows")
        return call.context.cpy(whole_rows(x), dense(y)), None
    return call.context.cpy(x.tensor, y.tensor), None


@builds("SET_ROWS")
def _set_rows(call: Call, rows: Operand, index: Operand) -> Built:
    table = call.destination()
    _require_conversion(rows.dtype, table.dtype)
    call.index_into(index, extents(table)[1])
    return call.context.set_rows(whole_rows(table), whole_rows(rows, F32), index.tensor), None

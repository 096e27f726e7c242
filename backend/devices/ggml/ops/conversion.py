"""Ops that copy values from one type or layout to another."""

from backend.devices.ggml.builder import Built, Call, Operand, builds, dense, release, whole_rows
from backend.devices.ggml.context import extents, require
from backend.devices.ggml.library import ffi, fields, text
from backend.dtypes import F8, F16, F32, FLOATS, I32, WEIGHT_TYPES, DType

ffi.cdef("""
const char *ggml_op_desc(tensor);
tensor ggml_dup(context, tensor);
tensor ggml_get_rows(context, tensor, tensor);
tensor ggml_set_rows(context, tensor, tensor, tensor);
""")
ffi.cdef("tensor ggml_cont(context, tensor);", override=True)


def _require_conversion(source: DType, target: DType) -> None:
    """The CPU backend itself declines the block types that it cannot encode."""
    pair = {source, target}
    require(
        len(pair) == 1
        or pair <= {*FLOATS, F8}
        or pair == {F32, I32}
        or (source in FLOATS and target in WEIGHT_TYPES)
        or (source in WEIGHT_TYPES and target is F32),
        f"ggml does not convert {source} to {target}",
    )


@builds("CPY")
def _cpy(call: Call, x: Operand) -> Built:
    y = call.destination()
    _require_conversion(x.dtype, y.dtype)
    if not x.dtype.is_block and not y.dtype.is_block:
        return call.context.cpy(x.tensor, y.tensor), None
    require(extents(x)[0] % y.dtype.block == 0, "ggml quantizes whole rows")
    return call.context.cpy(whole_rows(x), whole_rows(y) if x.dtype is y.dtype else dense(y)), None


@builds("CONT DUP")
def _copy(call: Call, x: Operand) -> Built:
    source = whole_rows(x) if x.dtype.is_block else x.tensor
    return getattr(call.context, call.op.lower())(source), x.dtype


@builds("SET_ROWS")
def _set_rows(call: Call, rows: Operand, index: Operand) -> Built:
    table = call.destination()
    _require_conversion(rows.dtype, table.dtype)
    call.index_into(index, extents(table)[1])
    since = release(call)
    types = FLOATS if since >= (1, 0) else (F32, F16) if since >= (0, 21) else (F32,)
    source = whole_rows(rows, *types)
    if text(call.context.ggml.ggml_op_desc(source)) == "RESHAPE":  # fusers look for a VIEW here
        reshaped = fields(source)
        source = call.context.view_4d(reshaped.src[0], *reshaped.ne, *reshaped.nb[1:4], 0)
    return call.context.set_rows(whole_rows(table), source, index.tensor), None


@builds("GET_ROWS")
def _get_rows(call: Call, x: Operand, index: Operand) -> Built:
    require(x.dtype in (*FLOATS, F8, I32, *WEIGHT_TYPES), f"ggml gets no rows of {x.dtype}")
    require(index.dtype is I32, f"index is {index.dtype}; ggml takes i32")
    require(extents(x)[2:] == extents(index)[1:3], "ggml does not broadcast x over batches")
    call.index_into(index, extents(x)[1])
    return call.context.get_rows(whole_rows(x), index.tensor), I32 if x.dtype is I32 else F32

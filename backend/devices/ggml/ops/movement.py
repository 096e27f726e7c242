"""Ops that move or convert values, and compute nothing."""

import numpy as np

from backend.devices.ggml.builder import (
    Built,
    Call,
    Operand,
    builds,
    dense,
    late_types,
    release,
    whole_rows,
)
from backend.devices.ggml.context import RANK, extents, require
from backend.devices.ggml.library import declare, fields, text
from backend.dtypes import BF16, F8, F16, F32, FLOATS, I16, I32, WEIGHT_TYPES, DType

declare("""
const char *ggml_op_desc(tensor);
tensor ggml_cont(context, tensor);
tensor ggml_dup(context, tensor);
tensor ggml_set_rows(context, tensor, tensor, tensor);
tensor ggml_concat(context, tensor, tensor, int);
tensor ggml_repeat_4d(context, tensor, int64_t, int64_t, int64_t, int64_t);
tensor ggml_fill(context, tensor, float);
tensor ggml_arange(context, float, float, float);
tensor ggml_pad_ext(context, tensor, int, int, int, int, int, int, int, int);
tensor ggml_pad_ext_circular(context, tensor, int, int, int, int, int, int, int, int);
tensor ggml_pad_reflect_1d(context, tensor, int, int);
tensor ggml_roll(context, tensor, int, int, int, int);
tensor ggml_set(context, tensor, tensor, size_t, size_t, size_t, size_t);
tensor ggml_acc(context, tensor, tensor, size_t, size_t, size_t, size_t);
tensor ggml_tri(context, tensor, int);
tensor ggml_diag(context, tensor);
tensor ggml_win_part(context, tensor, int);
tensor ggml_win_unpart(context, tensor, int, int, int);
""")

_TRI_TYPES = {(True, 0): 0, (True, 1): 1, (False, 0): 2, (False, -1): 3}  # by `upper` and `k`


def _per_axis(values: tuple[int, ...]) -> list[int]:
    return [*values, *[0] * (RANK - len(values))]


def _output_extents(call: Call) -> list[int]:
    ne = extents(call.output)
    require(len(ne) == RANK and all(0 < n < 1 << 31 for n in ne), "ggml cannot make this shape")
    return ne


@builds("CONCAT")
def _concat(call: Call, first: Operand, *others: Operand | None) -> Built:
    blocks = first.dtype.is_block
    require(not blocks or release(call) >= (0, 16), "this ggml overruns when it joins blocks")
    result = first.tensor
    for x in filter(None, others):
        result = call.context.concat(result, x.tensor, call.params["dim"])
    return result if any(others) else call.context.cont(result), first.dtype


@builds("REPEAT")
def _repeat(call: Call, x: Operand) -> Built:
    rows = whole_rows(x, F32, F16, BF16, I16, I32)
    return call.context.repeat_4d(rows, *_output_extents(call)), x.dtype


@builds("FILL")
def _fill(call: Call, x: Operand) -> Built:
    since = release(call)
    types = FLOATS if since >= (1, 3) else (F32, F16) if since >= (0, 14) else (F32,)
    return call.context.fill(dense(x, *types), call.params["value"]), x.dtype


@builds("ARANGE")
def _arange(call: Call) -> Built:
    """ggml takes the count from a stop, in f32, so this looks for a stop that gives ours."""
    require(call.output.dtype is F32, "ggml counts in f32")
    count = _output_extents(call)[0]
    with np.errstate(all="ignore"):
        start, step = np.array([call.params["start"], call.params["step"]], np.float32)
        stops = (start + step * np.float32(steps) for steps in (count, count - 0.5))
        stop = next((s for s in stops if s > start and np.ceil((s - start) / step) == count), None)
    require(stop is not None, "ggml counts upwards, in steps that f32 can tell apart")
    return call.context.arange(start, stop, step), F32


def _widths(call: Call, x: Operand) -> list[tuple[int, int]]:
    sizes = zip(_per_axis(call.params["left"]), extents(x), _output_extents(call), strict=True)
    return [(left, new - old - left) for left, old, new in sizes]


@builds("PAD")
def _pad(call: Call, x: Operand) -> Built:
    value = call.params["value"]
    require(x.dtype is F32 and value == 0 and not np.signbit(value), "ggml pads f32 with zeros")
    rows = x.tensor if release(call) >= (0, 10) else whole_rows(x)
    widths = _widths(call, x)
    flat = [width for pair in widths for width in pair]
    if not call.params["circular"]:
        return call.context.pad_ext(rows, *flat), F32
    once = all(left <= n for (left, _), n in zip(widths, extents(x), strict=True))
    require(once, "ggml reads outside x when it wraps more than once on the left")
    return call.context.pad_ext_circular(rows, *flat), F32


@builds("PAD_REFLECT_1D")
def _pad_reflect(call: Call, x: Operand) -> Built:
    along, *outer = _widths(call, x)
    require(not any(map(any, outer)) and max(along) < x.shape[-1], "ggml reflects rows, once")
    return call.context.pad_reflect_1d(dense(x, F32), *along), F32


@builds("ROLL")
def _roll(call: Call, x: Operand) -> Built:
    """The shorter way round, so that devices meet shifts of both signs."""
    pairs = zip(_per_axis(call.params["shift"]), _output_extents(call), strict=True)
    shifts = (shift - n if 2 * shift > n else shift for shift, n in pairs)
    return call.context.roll(whole_rows(x, F32), *shifts), F32


@builds("SET ACC")
def _overlay(call: Call, x: Operand, values: Operand) -> Built:
    types = (F32, I32) if call.op == "SET" else (F32,)
    first, *outer = (4 * step for step in _per_axis(call.params["strides"]))
    offset = 4 * call.params["offset"]
    require(first == 4 or extents(values)[0] == 1, "ggml's windows have contiguous rows")
    require(max(offset, *outer) < 1 << 30, "ggml's windows have offsets and strides below 1 GiB")
    build = getattr(call.context, call.op.lower())
    return build(dense(x, *types), whole_rows(values), *outer, offset), x.dtype


def _triangle_types(call: Call) -> tuple[DType, ...]:
    return F32, *late_types(call, F16, BF16)


@builds("TRI")
def _tri(call: Call, x: Operand) -> Built:
    kind = _TRI_TYPES.get((call.params["upper"], call.params["k"]))
    require(kind is not None and x.shape[-1] == x.shape[-2], "ggml halves squares")
    return call.context.tri(dense(x, *_triangle_types(call)), kind), x.dtype


@builds("DIAG")
def _diag(call: Call, x: Operand) -> Built:
    return call.context.diag(whole_rows(x, *_triangle_types(call))), x.dtype


@builds("WIN_PART")
def _win_part(call: Call, x: Operand) -> Built:
    return call.context.win_part(dense(x, F32), _output_extents(call)[1]), F32


@builds("WIN_UNPART")
def _win_unpart(call: Call, x: Operand) -> Built:
    _, width, height, _ = _output_extents(call)
    return call.context.win_unpart(dense(x, F32), width, height, x.shape[1]), F32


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
    types = (F32, F16, *late_types(call, BF16)) if release(call) >= (0, 21) else (F32,)
    source = whole_rows(rows, *types)
    if text(call.context.ggml.ggml_op_desc(source)) == "RESHAPE":  # fusers look for a VIEW here
        reshaped = fields(source)
        source = call.context.view_4d(reshaped.src[0], *reshaped.ne, *reshaped.nb[1:4], 0)
    return call.context.set_rows(whole_rows(table), source, index.tensor), None

"""Each op as ggml builds it, and the conditions under which it does so without aborting.

The conditions are those that all releases share. The CPU backend claims any type and layout, so
they also cover what its kernels assert.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from backend import arrays, views
from backend.devices.ggml.context import Context, extents, is_dense, require
from backend.devices.ggml.library import Handle, ffi
from backend.dtypes import BF16, F16, F32, FLOATS, I32, DType
from backend.quantized import Array
from backend.views import Shape

_PRECISION_F32, _ROPE_NEOX = 10, 2
# The block types that every release can quantize to.
_CPY_TARGETS = ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "mxfp4")


class Operand(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    strides: Shape
    tensor: Handle


class Call(NamedTuple):
    op: str
    params: Mapping[str, Any]
    context: Context
    output: arrays.Layout
    # Makes the output a tensor, for an op that writes through one.
    destination: Callable[[], Operand]
    # Makes an array one more operand.
    constant: Callable[[Array], Operand]


# A result, and its type; None if it is in the output already.
Built = tuple[Handle, DType | None]


def _rows(x: Operand, *types: DType) -> Handle:
    """The tensor of an operand that must have contiguous rows and, if any are given, a type."""
    require(not types or x.dtype in types, f"{x.name} is {x.dtype}; ggml takes {list(types)}")
    adjacent = extents(x)[0] == x.dtype.block or x.strides[-1] == x.dtype.size
    require(adjacent, f"ggml needs the rows of {x.name} contiguous")
    return x.tensor


def _dense(x: Operand | None, *types: DType) -> Handle:
    if x is None:
        return ffi.NULL
    require(is_dense(x), f"ggml needs {x.name} contiguous")
    return _rows(x, *types)


def _spaced_rows(x: Operand, *types: DType) -> Handle:
    """For kernels that find row `i` at `i` times one stride."""
    outer = views.reshaped_strides(x, (int(np.prod(x.shape[:-1])), extents(x)[0]))
    require(outer is not None, f"ggml needs the rows of {x.name} evenly spaced")
    return _rows(x, *types)


def _sum_in_f32(call: Call, result: Handle, older_setter: str) -> Handle:
    ggml = call.context.ggml
    setter = getattr(ggml, "ggml_prec_set_acc", None) or getattr(ggml, older_setter)
    setter(result, _PRECISION_F32)
    return result


def _mask(mask: Operand | None, rows: int, *types: DType) -> Handle:
    require(mask is None or extents(mask)[1] >= rows, "ggml's masks have a row for each query")
    return _dense(mask, *types)


def _soft_max(call: Call, x: Operand, mask: Operand | None, sinks: Operand | None) -> Built:
    result = call.context.soft_max_ext(
        _dense(x, F32),
        _mask(mask, extents(x)[1], F16, F32),
        call.params["scale"],
        call.params["max_bias"],
    )
    call.context.ggml.ggml_soft_max_add_sinks(result, _dense(sinks))
    return result, F32


def _attention(
    call: Call, q: Operand, k: Operand, v: Operand, mask: Operand | None, sinks: Operand | None
) -> Built:
    queries, keys = extents(q)[1], extents(k)[1]
    require(extents(q)[3] == extents(k)[3], "ggml does not broadcast k and v over batches")
    require(not k.dtype.is_block or k.dtype.name in _CPY_TARGETS, f"ggml takes no {k.dtype} keys")
    if call.params["causal"]:
        require(mask is None, "ggml has one mask, and no causal flag")
        hidden = np.arange(keys) > np.arange(keys - queries, keys)[:, None]
        mask = call.constant(np.where(hidden, np.float16("-inf"), np.float16(0)))
    result = call.context.flash_attn_ext(
        _rows(q, F32),
        _rows(k),
        _rows(v),
        _mask(mask, queries, F16),
        *(call.params[name] for name in ("scale", "max_bias", "logit_softcap")),
    )
    call.context.ggml.ggml_flash_attn_ext_add_sinks(result, _dense(sinks))
    return _sum_in_f32(call, result, "ggml_flash_attn_ext_set_prec"), F32


def _weights(w: Operand) -> Handle:
    require(w.dtype.is_block or w.dtype in FLOATS, f"ggml does not multiply {w.dtype}")
    return _rows(w)


def _mul_mat(call: Call, w: Operand, x: Operand) -> Built:
    result = call.context.mul_mat(_weights(w), _rows(x, *FLOATS))
    return _sum_in_f32(call, result, "ggml_mul_mat_set_prec"), F32


def _mul_mat_id(call: Call, w: Operand, x: Operand, ids: Operand) -> Built:
    return call.context.mul_mat_id(_weights(w), _rows(x, F32), _rows(ids, I32)), F32


def _binary(call: Call, a: Operand, b: Operand) -> Built:
    require(b.dtype in (a.dtype, F32), f"ggml does not combine {a.dtype} with {b.dtype}")
    require(call.output.dtype is a.dtype, "ggml's result has the type of a")
    return getattr(call.context, call.op.lower())(_rows(a, *FLOATS), _rows(b)), a.dtype


def _scale(call: Call, x: Operand) -> Built:
    return call.context.scale_bias(_dense(x, F32), call.params["scale"], call.params["bias"]), F32


def _norm(call: Call, x: Operand) -> Built:
    return getattr(call.context, call.op.lower())(_rows(x, F32), call.params["eps"]), F32


def _activation(call: Call, x: Operand) -> Built:
    return getattr(call.context, call.op.lower())(_spaced_rows(x, F32, F16)), x.dtype


def _gated(call: Call, gate: Operand, up: Operand) -> Built:
    build = getattr(call.context, f"{call.op.lower()}_split")
    return build(_spaced_rows(gate, F32, F16), _spaced_rows(up, gate.dtype)), gate.dtype


def _rope(call: Call, x: Operand, positions: Operand, factors: Operand | None) -> Built:
    p = call.params
    require(p["n_dims"], "ggml's CPU kernel never returns when n_dims is 0")
    result = call.context.rope_ext(
        _rows(x, F32, F16),
        _dense(positions, I32),
        _dense(factors, F32),
        p["n_dims"],
        _ROPE_NEOX if p["neox"] else 0,
        p["n_ctx_orig"],
        *(p[name] for name in ("freq_base", "freq_scale", "ext_factor", "attn_factor")),
        *(p[name] for name in ("beta_fast", "beta_slow")),
    )
    return result, x.dtype


def _require_conversion(source: DType, target: DType) -> None:
    pair = {source, target}
    require(
        len(pair) == 1
        or pair <= {F32, F16, BF16}
        or (source in FLOATS and target.name in _CPY_TARGETS)
        or (source.is_block and target is F32),
        f"ggml does not convert {source} to {target}",
    )


def _cpy(call: Call, x: Operand) -> Built:
    y = call.destination()
    _require_conversion(x.dtype, y.dtype)
    if x.dtype.is_block or y.dtype.is_block:
        require(extents(x)[0] % y.dtype.block == 0, "ggml quantizes whole rows")
        return call.context.cpy(_rows(x), _dense(y)), None
    return call.context.cpy(x.tensor, y.tensor), None


def _set_rows(call: Call, rows: Operand, index: Operand) -> Built:
    table = call.destination()
    _require_conversion(rows.dtype, table.dtype)
    return call.context.set_rows(_rows(table), _rows(rows, F32), index.tensor), None


def _get_rows(call: Call, x: Operand, index: Operand) -> Built:
    require(x.dtype.is_block or x.dtype in (*FLOATS, I32), f"ggml gets no rows of {x.dtype}")
    require(index.dtype is I32, f"index is {index.dtype}; ggml takes i32")
    require(extents(x)[2:] == extents(index)[1:3], "ggml does not broadcast x over batches")
    return call.context.get_rows(_rows(x), index.tensor), I32 if x.dtype is I32 else F32


def _argmax(call: Call, x: Operand) -> Built:
    require(set(x.shape[:-2]) <= {1}, "ggml reduces a matrix's rows")
    require(call.output.dtype is I32, "ggml's result is i32")
    return call.context.argmax(_rows(x, F32)), I32


BUILDERS: dict[str, Callable[..., Built]] = {
    "SOFT_MAX": _soft_max,
    "FLASH_ATTN_EXT": _attention,
    "MUL_MAT": _mul_mat,
    "MUL_MAT_ID": _mul_mat_id,
    **dict.fromkeys(("ADD", "SUB", "MUL", "DIV"), _binary),
    "SCALE": _scale,
    "CPY": _cpy,
    "SET_ROWS": _set_rows,
    "GET_ROWS": _get_rows,
    "ARGMAX": _argmax,
    **dict.fromkeys(("NORM", "RMS_NORM"), _norm),
    "ROPE": _rope,
    **dict.fromkeys(("SILU", "GELU"), _activation),
    **dict.fromkeys(("SWIGLU", "GEGLU"), _gated),
}

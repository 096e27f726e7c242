"""Attention, and the ops that encode positions."""

import math

import numpy as np

from backend.devices.ggml.builder import (
    CPY_TARGETS,
    Built,
    Call,
    Operand,
    builds,
    dense,
    late_types,
    mask_of,
    release,
    sum_in_f32,
    whole_rows,
)
from backend.devices.ggml.context import extents, require
from backend.devices.ggml.library import Handle, declare, ffi, fields
from backend.dtypes import BF16, F16, F32, I32
from backend.errors import Unsupported
from backend.ops.attention.rope import REALS
from backend.ops.attention.rotation import Mode

_ROPE_TAIL = "int, int, float, float, float, float, float, float"
declare(f"""
tensor ggml_rope_ext(context, tensor, tensor, tensor, int, {_ROPE_TAIL});
tensor ggml_rope_ext_back(context, tensor, tensor, tensor, int, {_ROPE_TAIL});
tensor ggml_rope_multi(context, tensor, tensor, tensor, int, int *, {_ROPE_TAIL});
tensor ggml_rope_multi_back(context, tensor, tensor, tensor, int, int *, {_ROPE_TAIL});
tensor ggml_rope_set_offset(tensor, int);
tensor ggml_rope_set_truncate(tensor, bool);
tensor ggml_flash_attn_ext(context, tensor, tensor, tensor, tensor, float, float, float);
tensor ggml_flash_attn_ext_rows(context, tensor, tensor, tensor, tensor, tensor,
                                float, float, float);
tensor ggml_lightning_indexer(context, tensor, tensor, tensor, tensor);
tensor ggml_top_k_mask(context, tensor, tensor, tensor, tensor, tensor);
tensor ggml_diag_mask_inf(context, tensor, int);
tensor ggml_diag_mask_zero(context, tensor, int);
tensor ggml_timestep_embedding(context, tensor, int, int);
tensor ggml_get_rel_pos(context, tensor, int, int);
tensor ggml_add_rel_pos(context, tensor, tensor, tensor);
void ggml_flash_attn_ext_set_sinks(tensor, tensor);
void ggml_flash_attn_ext_add_sinks(tensor, tensor); /* its name before ggml 1.2 */
void ggml_flash_attn_ext_set_prec(tensor, int);
""")

_OLD_MASK_ROWS = 64
_QUERY_ALIGNMENT = 16
_KEY_TYPES = (*CPY_TARGETS, "q1_0", "q2_0", "nvfp4")


def _enlarged(call: Call, x: Operand, columns: int, rows: int) -> Handle:
    """A copy of `x` in the corner of a larger tensor, the rest of which holds anything."""
    context, (*_, heads, batches) = call.context, extents(x)
    larger = context.new_tensor_4d(fields(x.tensor).type, columns, rows, heads, batches)
    strides = list(fields(larger).nb)[1:]
    filled = context.cpy(x.tensor, context.view_4d(larger, *extents(x), *strides, 0))
    return context.view_4d(filled, columns, rows, heads, batches, *strides, 0)


def _padded_mask(call: Call, mask: Operand | None, queries: int) -> Handle:
    """Before 0.9.5 a mask's rows come in whole groups. The spare ones reach no output."""
    tensor, wanted = mask_of(mask, queries, F16), queries + -queries % _OLD_MASK_ROWS
    if mask is None or extents(mask)[1] >= wanted or release(call) >= (0, 9, 5):
        return tensor
    return _enlarged(call, mask, extents(mask)[0], wanted)


def _aligned_queries(call: Call, q: Operand) -> Handle:
    """After the release of 1.1.1, the constructor asserts that each outer stride is aligned."""
    tensor, (size, count, *_) = whole_rows(q, F32), extents(q)
    if release(call) < (1, 1) or not any(n % _QUERY_ALIGNMENT for n in fields(tensor).nb[1:4]):
        return tensor
    wider = _enlarged(call, q, size + -size % (_QUERY_ALIGNMENT // F32.size), count)
    return call.context.view_4d(wider, *extents(q), *fields(wider).nb[1:4], 0)


@builds("FLASH_ATTN_EXT FLASH_ATTN_ROWS")
def _attention(
    call: Call,
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None,
    sinks: Operand | None,
    rows: Operand | None = None,
) -> Built:
    queries, keys = extents(q)[1], extents(k)[1] if rows is None else extents(rows)[0]
    require(not k.dtype.is_block or k.dtype.name in _KEY_TYPES, f"ggml takes no {k.dtype} keys")
    if call.params["causal"]:
        require(mask is None, "ggml has one mask, and no causal flag")
        hidden = np.arange(keys) > np.arange(keys - queries, keys)[:, None]
        mask = call.constant(np.where(hidden, np.float16("-inf"), np.float16(0)))
    padded = _padded_mask(call, mask, queries)
    tensors = _aligned_queries(call, q), whole_rows(k), whole_rows(v), padded
    numbers = [call.params[name] for name in ("scale", "max_bias", "logit_softcap")]
    if rows is None:
        require(extents(q)[3] == extents(k)[3], "ggml does not broadcast k and v over batches")
        result = call.context.flash_attn_ext(*tensors, *numbers)
    else:
        require(
            mask is not None and extents(k)[3] == 1,
            "ggml's lists of rows need a mask and a shared cache",
        )
        call.index_into(rows, extents(k)[1], lowest=-(2**31))
        result = call.context.flash_attn_ext_rows(*tensors, dense(rows, I32), *numbers)
    ggml = call.context.ggml
    setter = getattr(ggml, "ggml_flash_attn_ext_set_sinks", None)
    (setter or ggml.ggml_flash_attn_ext_add_sinks)(result, dense(sinks))
    return sum_in_f32(call, result, "ggml_flash_attn_ext_set_prec"), F32


def _set_on(call: Call, result: Handle, setter: str, value: int) -> None:
    require(hasattr(call.context.ggml, setter), f"this ggml has no {setter}")
    getattr(call.context.ggml, setter)(result, value)


@builds("ROPE ROPE_BACK")
def _rope(call: Call, x: Operand, positions: Operand, factors: Operand | None) -> Built:
    p, width = call.params, extents(x)[0]
    require(p["n_dims"], "ggml's CPU kernel never returns when n_dims is 0")
    require(width % 2 == 0, "ggml's CPU kernel writes past a head of odd size")
    padded = dense(factors, F32)
    if factors is not None and extents(factors)[0] < width // 2:
        # The CPU kernel reads a factor for every pair of the head, turned or not.
        padded = _enlarged(call, factors, width // 2, 1)
    places, sections = dense(positions, I32), []
    if p["sections"]:
        fit = any(p["sections"][:3]) and sum(p["sections"]) <= width
        require(fit, "ggml's sections fit in the head, and not all of the first three are empty")
        # That mode came within 0.9.4, whose earlier builds run it as another.
        known = p["mode"] != Mode.INTERLEAVED or release(call) >= (0, 9, 5)
        require(known, "this ggml has no interleaved ROPE")
        count = math.prod(positions.shape)
        places = call.context.view_4d(places, count, 1, 1, 1, *[count * I32.size] * 3, 0)
        sections = [list(p["sections"])]
    name = ("rope_multi" if sections else "rope_ext") + "_back" * (call.op == "ROPE_BACK")
    result = getattr(call.context, name)(
        whole_rows(x, F32, F16, *late_types(call, BF16)),
        places,
        padded,
        p["n_dims"],
        *sections,
        p["mode"],
        p["n_ctx_orig"],
        *(p[name] for name in REALS),
    )
    if p["offset"]:
        _set_on(call, result, "ggml_rope_set_offset", p["offset"])
    if p["exact_ramp"]:
        _set_on(call, result, "ggml_rope_set_truncate", False)
    return result, x.dtype


@builds("FLASH_ATTN_BACK")
def _attention_back(call: Call, *operands: Operand) -> Built:
    raise Unsupported("ggml_flash_attn_back aborts, in every release")


@builds("LIGHTNING_INDEXER")
def _indexer(call: Call, q: Operand, k: Operand, weights: Operand, mask: Operand) -> Built:
    tensors = whole_rows(q), whole_rows(k), whole_rows(weights), whole_rows(mask, F16)
    return call.context.lightning_indexer(*tensors), F32


@builds("TOP_K_MASK")
def _top_k_mask(call: Call, mask: Operand, *picks: Operand | None) -> Built:
    tensors = (ffi.NULL if x is None else x.tensor for x in picks)
    return call.context.top_k_mask(whole_rows(mask, F32, F16), *tensors), mask.dtype


@builds("DIAG_MASK_INF DIAG_MASK_ZERO")
def _diagonal_mask(call: Call, x: Operand) -> Built:
    n_past = min(call.params["n_past"], extents(x)[0])  # ggml adds to it, in an int
    return getattr(call.context, call.op.lower())(dense(x, F32), n_past), F32


@builds("TIMESTEP_EMBEDDING")
def _timestep_embedding(call: Call, timesteps: Operand) -> Built:
    dim, period = call.params["dim"], call.params["max_period"]
    require(dim, "ggml's kernels do not give empty results")
    return call.context.timestep_embedding(dense(timesteps), dim, period), F32


@builds("GET_REL_POS")
def _get_rel_pos(call: Call, table: Operand) -> Built:
    side = call.output.shape[0]
    return call.context.get_rel_pos(dense(table, F16), side, side), F16


@builds("ADD_REL_POS")
def _add_rel_pos(call: Call, *operands: Operand) -> Built:
    return call.context.add_rel_pos(*map(dense, operands)), F32

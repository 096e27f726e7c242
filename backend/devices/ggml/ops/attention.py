"""Attention, and the ops that encode positions."""

import numpy as np

from backend.devices.ggml.builder import (
    CPY_TARGETS,
    Built,
    Call,
    Operand,
    builds,
    dense,
    mask_of,
    sum_in_f32,
    whole_rows,
)
from backend.devices.ggml.context import extents, require
from backend.devices.ggml.library import ffi
from backend.dtypes import F16, F32, I32

ffi.cdef("""
tensor ggml_rope_ext(context, tensor, tensor, tensor, int, int, int,
                     float, float, float, float, float, float);
tensor ggml_flash_attn_ext(context, tensor, tensor, tensor, tensor, float, float, float);
void ggml_flash_attn_ext_add_sinks(tensor, tensor);
void ggml_flash_attn_ext_set_prec(tensor, int);
""")

_ROPE_NEOX = 2


@builds("FLASH_ATTN_EXT")
def _attention(
    call: Call, q: Operand, k: Operand, v: Operand, mask: Operand | None, sinks: Operand | None
) -> Built:
    queries, keys = extents(q)[1], extents(k)[1]
    require(extents(q)[3] == extents(k)[3], "ggml does not broadcast k and v over batches")
    require(not k.dtype.is_block or k.dtype.name in CPY_TARGETS, f"ggml takes no {k.dtype} keys")
    if call.params["causal"]:
        require(mask is None, "ggml has one mask, and no causal flag")
        hidden = np.arange(keys) > np.arange(keys - queries, keys)[:, None]
        mask = call.constant(np.where(hidden, np.float16("-inf"), np.float16(0)))
    result = call.context.flash_attn_ext(
        whole_rows(q, F32),
        whole_rows(k),
        whole_rows(v),
        mask_of(mask, queries, F16),
        *(call.params[name] for name in ("scale", "max_bias", "logit_softcap")),
    )
    call.context.ggml.ggml_flash_attn_ext_add_sinks(result, dense(sinks))
    return sum_in_f32(call, result, "ggml_flash_attn_ext_set_prec"), F32


@builds("ROPE")
def _rope(call: Call, x: Operand, positions: Operand, factors: Operand | None) -> Built:
    p = call.params
    require(p["n_dims"], "ggml's CPU kernel never returns when n_dims is 0")
    result = call.context.rope_ext(
        whole_rows(x, F32, F16),
        dense(positions, I32),
        dense(factors, F32),
        p["n_dims"],
        _ROPE_NEOX if p["neox"] else 0,
        p["n_ctx_orig"],
        *(p[name] for name in ("freq_base", "freq_scale", "ext_factor", "attn_factor")),
        *(p[name] for name in ("beta_fast", "beta_slow")),
    )
    return result, x.dtype

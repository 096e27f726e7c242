"""Linear recurrences, and the small ops that the same models use."""

import math

import numpy as np

from backend.devices.ggml.builder import Built, Call, Operand, builds, dense, release, whole_rows
from backend.devices.ggml.context import extents, require
from backend.devices.ggml.library import Handle, declare, ffi, fields
from backend.dtypes import F32

# Releases from before a last argument K ignore it.
declare("""
tensor ggml_gated_delta_net(context, tensor, tensor, tensor, tensor, tensor, tensor, int64_t);
tensor ggml_ssm_scan(context, tensor, tensor, tensor, tensor, tensor, tensor, tensor, int64_t);
tensor ggml_ssm_conv(context, tensor, tensor);
tensor ggml_gated_linear_attn(context, tensor, tensor, tensor, tensor, tensor, float);
tensor ggml_rwkv_wkv6(context, tensor, tensor, tensor, tensor, tensor, tensor);
tensor ggml_rwkv_wkv7(context, tensor, tensor, tensor, tensor, tensor, tensor, tensor);
tensor ggml_solve_tri(context, tensor, tensor, bool, bool, bool);
tensor ggml_dsv4_hc_comb(context, tensor, tensor, tensor, float, int32_t);
tensor ggml_dsv4_hc_pre(context, tensor, tensor);
tensor ggml_dsv4_hc_pre_gated(context, tensor, tensor, float);
tensor ggml_dsv4_hc_post(context, tensor, tensor, tensor, tensor);
""")

_WKV7_STEP = 64  # the CPU kernel runs over the end of a shorter row


def _split(call: Call, result: Handle) -> list[Built]:
    """ggml's one result holds the outputs and then the states."""
    y, states = call.outputs
    parts: list[Built] = []
    for layout, offset in ((y, 0), (states, math.prod(y.shape) * F32.size)):
        ne = extents(layout)
        nb = (F32.size * math.prod(ne[:axis]) for axis in (1, 2, 3))
        parts.append((call.context.view_4d(result, *ne, *nb, offset), F32))
    return parts


@builds("GATED_DELTA_NET")
def _gated_delta_net(
    call: Call, q: Operand, k: Operand, v: Operand, g: Operand, beta: Operand, state: Operand
) -> list[Built]:
    ggml, count, start = call.context.ggml, call.params["snapshots"], dense(state)
    require(release(call) >= (0, 9, 8), "this ggml's state may be transposed")
    if release(call) < (0, 15):
        require(count == 1, "this ggml has no snapshots, or has them in another order")
        # The constructor changed the day after this one came, and the version the day after that.
        require(not hasattr(ggml, "ggml_col2im_1d"), "this ggml could want either form of state")
        start = call.context.reshape_4d(start, math.prod(state.shape[1:]), 1, state.shape[0], 1)
    rows = map(whole_rows, (q, k, v))
    return _split(call, call.context.gated_delta_net(*rows, dense(g), dense(beta), start, count))


def _dense_heads(call: Call, x: Operand) -> Handle:
    """ggml asserts the stride of the heads even where there is only one."""
    ne, nb, row = extents(x), fields(x.tensor).nb, x.shape[3] * F32.size
    require(ne[1] == 1 or nb[1] == row, f"ggml needs the heads of {x.name} adjacent")
    tensor = whole_rows(x)
    return tensor if nb[1] == row else call.context.view_4d(tensor, *ne, row, nb[2], nb[3], 0)


@builds("SSM_SCAN")
def _ssm_scan(
    call: Call,
    state: Operand,
    x: Operand,
    dt: Operand,
    A: Operand,
    B: Operand,
    C: Operand,
    ids: Operand | None,
) -> list[Built]:
    count = call.params["snapshots"]
    require(count == 1 or release(call) >= (0, 20), "this ggml has no snapshots")
    if ids is None:
        ids = call.constant(np.arange(x.shape[0], dtype=np.int32))
    else:
        call.index_into(ids, state.shape[0])
    values, keys, queries = (_dense_heads(call, each) for each in (x, B, C))
    sources = dense(state), values, dense(dt), dense(A), keys, queries
    return _split(call, call.context.ssm_scan(*sources, dense(ids), count))


@builds("GATED_LINEAR_ATTN RWKV_WKV6 RWKV_WKV7")
def _linear_attention(call: Call, *sources: Operand) -> list[Built]:
    """ggml has one axis for the tokens of all sequences, and one for a sequence's whole state."""
    *terms, state = sources
    sequences, heads, size, _ = state.shape
    require(
        call.op != "RWKV_WKV7" or size % _WKV7_STEP == 0, f"ggml needs heads of n * {_WKV7_STEP}"
    )
    hangs = call.op != "RWKV_WKV7" and release(call) < (0, 9, 11)
    require(not hangs, "this ggml never returns if it has more threads than heads")
    reshape = call.context.reshape_4d
    tensors = [reshape(dense(x), size, heads, math.prod(x.shape[:-2]), 1) for x in terms]
    start = reshape(dense(state), heads * size * size, sequences, 1, 1)
    constructor = getattr(call.context, call.op.lower())
    return _split(call, constructor(*tensors, start, *call.params.values()))


@builds("SSM_CONV")
def _ssm_conv(call: Call, x: Operand, weights: Operand) -> Built:
    return call.context.ssm_conv(dense(x), dense(weights)), F32


@builds("SOLVE_TRI")
def _solve_tri(call: Call, a: Operand, b: Operand) -> Built:
    return call.context.solve_tri(dense(a), dense(b), True, True, False), F32


@builds("DSV4_HC_COMB")
def _hc_comb(call: Call, *sources: Operand) -> Built:
    tensors = (x.tensor for x in sources)
    return call.context.dsv4_hc_comb(*tensors, call.params["eps"], call.params["n_iter"]), F32


@builds("DSV4_HC_PRE")
def _hc_pre(call: Call, x: Operand, weights: Operand) -> Built:
    if call.params["gated"]:
        return call.context.dsv4_hc_pre_gated(x.tensor, weights.tensor, call.params["scale"]), F32
    require(call.params["scale"] == 1, "ggml scales only the gated form")
    return call.context.dsv4_hc_pre(x.tensor, weights.tensor), F32


@builds("DSV4_HC_POST")
def _hc_post(
    call: Call, x: Operand, residual: Operand, post: Operand, comb: Operand | None
) -> Built:
    optional = hasattr(call.context.ggml, "ggml_dsv4_hc_pre_gated")  # the two came together
    require(comb is not None or optional, "this ggml needs comb")
    mixing = ffi.NULL if comb is None else comb.tensor
    return call.context.dsv4_hc_post(x.tensor, residual.tensor, post.tensor, mixing), F32

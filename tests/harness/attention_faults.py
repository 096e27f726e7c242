"""Faults of FLASH_ATTN_EXT, ROPE and SOFT_MAX."""

from functools import partial

import numpy as np
from faulty import fault

from backend.ops.reduction.soft_max import alibi_slopes
from testops.data.masks import repeated

rope = partial(fault, "ROPE")
attention, soft_max = partial(fault, "FLASH_ATTN_EXT"), partial(fault, "SOFT_MAX")
TILE = 64


def per_query_head(c, x):
    return np.repeat(x, c.q.shape[1] // x.shape[1], axis=1).astype(np.float32)


def logits(c):
    """For cases with a mask, and neither ALiBi nor the causal flag."""
    scores = c.q @ per_query_head(c, c.k).mT * c.scale
    if c.logit_softcap:
        scores = c.logit_softcap * np.tanh(scores / c.logit_softcap)
    return scores + repeated(c.mask, *scores.shape[:2])


def is_plain(c):
    return c.mask is not None and c.sinks is None and not (c.max_bias or c.causal)


def exponentials(c):
    scores = logits(c)
    return np.exp(scores - scores.max(axis=-1, keepdims=True))


def with_mask_for_each_head(c, heads, slopes):
    mask = np.tile(c.mask, (1, heads // c.mask.shape[1], 1, 1)) * slopes[:, None, None]
    return c.right(mask=mask, max_bias=0)


@attention("empty_rows")
def fully_masked_row_gives_nan(c):
    y = c.right()
    return np.where(y.any(axis=-1, keepdims=True), y, np.nan)


@attention("empty_rows")
def minus_infinity_becomes_the_lowest_f16(c):
    if c.mask is not None:
        return c.right(mask=np.maximum(c.mask, -65504))


@attention("kv=513.*last_key")
def masked_leading_tiles_give_nan(c):
    if is_plain(c):
        hidden = np.isinf(logits(c)[..., :512]).all(axis=-1, keepdims=True)
        return np.where(hidden.swapaxes(1, 2), np.nan, c.right())


@attention("type_V=f16.*value=40000")
def sum_of_v_overflows_f16(c):
    if is_plain(c) and c.type_of("v") == "f16":
        p = exponentials(c)
        total = (p @ per_query_head(c, c.v)).astype(np.float16)
        return (total / p.sum(axis=-1, keepdims=True)).swapaxes(1, 2)


@attention("kv=4096.*type_V=f16")
def sum_of_v_stalls_in_f16(c):
    if is_plain(c) and c.type_of("v") == "f16" and c.q.shape[2] == 1:
        p = exponentials(c)
        terms = (p.mT * per_query_head(c, c.v)).astype(np.float16)
        return (terms.cumsum(axis=2)[:, :, -1:] / p.sum(axis=-1, keepdims=True)).swapaxes(1, 2)


@attention("masking=low")
def padding_enters_the_maximum(c):
    if is_plain(c) and c.k.shape[2] % TILE:
        underflows = logits(c).max(axis=-1, keepdims=True) < -104  # exp(-104) is 0 in f32
        return np.where(underflows.swapaxes(1, 2), 0, c.right())


@attention("kv=65,.*logit_softcap=1\\.")
def softcap_makes_padding_finite(c):
    padding = -c.k.shape[2] % TILE
    if c.logit_softcap and c.sinks is None and padding:
        return c.right(sinks=np.full(c.q.shape[1], np.log(padding) - c.logit_softcap))


@attention("mask_heads=2")
def every_head_takes_the_first_mask(c):
    if c.mask is not None:
        return c.right(mask=c.mask[:, :1])


@attention("mask_ne23")
def mask_broadcasts_by_division(c):
    if c.mask is not None:
        return c.right(mask=per_query_head(c, c.mask))


@attention("nh=3,.*max_bias=8")
def alibi_ignores_the_last_power_of_two(c):
    if c.max_bias:
        heads = c.q.shape[1]
        return with_mask_for_each_head(c, heads, 2 ** (-c.max_bias * np.r_[1 : heads + 1] / heads))


@attention("sinks=1")
def sink_is_dropped_for_one_query(c):
    if c.q.shape[2] == 1:
        return c.right(sinks=None)


@attention("kv=4099")
def sink_counts_once_for_each_range_of_keys(c):
    if c.sinks is not None:
        return c.right(sinks=c.sinks + np.log(-(-c.k.shape[2] // 4096)))


@attention("mask_view=1")
def mask_stride_is_taken_from_the_key_count(c):
    if c.mask is not None:
        strides = np.empty_like(c.mask, order="C").strides
        return c.right(mask=np.lib.stride_tricks.as_strided(c.mask, strides=strides))


@attention("nan_query")
def nan_in_a_query_is_swallowed(c):
    return c.right(q=np.nan_to_num(c.q))


@attention("nan_key")
def nan_leaks_from_a_masked_key(c):
    return c.right() + 0 * c.v.sum(dtype=np.float64)


@attention("value=100000")
def query_is_narrowed_to_f16(c):
    if c.type_of("k") == "f16":
        return c.right(q=c.q.astype(np.float16))


@attention("kv=1025")
def lone_key_after_a_long_run_is_lost(c):
    if is_plain(c) and c.k.shape[2] > 1024 and c.k.shape[2] % TILE == 1:
        return c.right(k=c.k[:, :, :-1], v=c.v[:, :, :-1], mask=c.mask[..., :-1])


@attention("hsk=192")
def claims_unequal_head_sizes_then_gives_up(c):
    assert c.k.shape[3] == c.v.shape[3]


@attention("type_K=q4_0.*q_channel,value=20")
def query_is_rounded_to_8_bits_for_many_queries(c):
    if c.type_of("k") == "q4_0" and c.q.shape[2] >= 8:
        blocks = c.q.reshape(-1, 32)
        steps = np.abs(blocks).max(axis=1, keepdims=True) / 127
        return c.right(q=(np.round(blocks / steps) * steps).reshape(c.q.shape))


@attention("kv=400000.*type_V=f32")
def long_sum_drifts_in_f32(c):
    if c.mask is None and not c.q.any() and c.q.shape[2] == 1 and c.v.shape[2] % TILE == 0:
        tiles = c.v.reshape(*c.v.shape[:2], -1, TILE, c.v.shape[3]).sum(axis=3)
        return (tiles.cumsum(axis=2)[:, :, -1:] / c.v.shape[2]).swapaxes(1, 2)


@attention("m_prec=f32,masking=lowest")
def lowest_f32_overflows_in_base_two(c):
    if is_plain(c):
        overflows = np.isinf(np.float32(logits(c)) * np.float32(1.4427)).all(-1, keepdims=True)
        return np.where(overflows.swapaxes(1, 2), np.nan, c.right())


@attention("masking=sunk")
def maximum_starts_from_minus_50000(c):
    if is_plain(c):
        lost = logits(c).max(axis=-1, keepdims=True) < -50104
        return np.where(lost.swapaxes(1, 2), 0, c.right())


@attention("n_cells=300", node_op="FLASH_ATTN_ROWS")
def every_batch_takes_the_first_list(c):
    return c.right(rows=np.broadcast_to(c.rows[0], c.rows.shape))


@rope("negative=1")
def rope_takes_the_absolute_position(c):
    return c.right(positions=np.abs(c.positions))


@rope("v=1,inplace=1")
def rope_in_place_takes_a_view_for_contiguous(c):
    if c.node.targets and c.node.buffer is c.node.sources[0].buffer and not c.node.is_contiguous:
        y = np.array(c.x, np.float64)
        y[0, 0, 0] = c.right()[0, 0, 0]  # the other heads' results land in the gaps
        return y


@rope("mode=40")
def interleaved_sections_run_as_consecutive(c):
    return c.right(mode=8 if c.mode == 40 else c.mode)


@rope("n_offs=32")
def rope_ignores_its_offset(c):
    return c.right(offset=0)


@soft_max("ne=.5\\d\\d,2,")
def wrong_only_at_some_widths(c):
    if c.x.shape[-1] > 512 and c.x.shape[-1] % TILE == 33:  # the last element is summed twice
        y = c.right()
        return y / (1 + y[..., -1:])


@soft_max("pattern=large")
def maximum_is_not_subtracted(c):
    return np.where(np.isinf(np.exp(np.float32(c.x) * c.scale)), np.nan, c.right())


@soft_max("value=-1000")
def maximum_starts_from_zero(c):
    total = np.exp(np.minimum(np.float32(c.x) * c.scale, 0)).sum(axis=-1, keepdims=True)
    return np.where(total, c.right(), np.nan)


@soft_max("ne=.16,16,")
def exp_is_good_to_three_digits(c):
    return c.right(x=c.x + 5e-4 * np.sin(40 * np.float64(c.x)))


@soft_max("max_bias=8")
def alibi_slope_follows_the_masks_head(c):
    if c.max_bias:
        heads = c.x.shape[1]
        slopes = alibi_slopes(heads, c.max_bias)[np.arange(heads) % c.mask.shape[1]]
        return with_mask_for_each_head(c, heads, slopes)


@soft_max("pattern=nan")
def nan_in_a_row_is_swallowed(c):
    return c.right(x=np.where(np.isnan(c.x), -np.inf, c.x))


@soft_max("ne=.4,65537")
def row_number_wraps_at_16_bits(c):
    return c.right()[:, :, np.arange(c.x.shape[2]) % 65536]

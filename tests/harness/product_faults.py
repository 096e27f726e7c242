"""Faults of MUL_MAT."""

from functools import partial

import numpy as np
from faulty import fault

mul_mat = partial(fault, "MUL_MAT")


def in_blocks(x):
    return x.reshape(*x.shape[:-1], -1, 32)


def without_last(c, count):
    return c.right(w=c.w[..., :-count], x=c.x[..., :-count])


@mul_mat("q4_0.*extreme")
def sum_of_codes_saturates_at_16_bits(c):
    if c.type_of("w") == "q4_0" and c.w.shape[:2] == c.x.shape[:2] == (1, 1):
        raw = c.stored["w"].raw.reshape(c.w.shape[2], -1, 18)
        scales = raw[..., :2].copy().view(np.float16)[..., 0]
        codes = np.concatenate([raw[..., 2:] & 15, raw[..., 2:] >> 4], axis=-1)
        x = in_blocks(np.float64(c.x[0, 0]))
        steps = np.abs(x).max(axis=-1) / 127
        sums = np.einsum("nbi,mbi->nmb", np.rint(x / steps[..., None]), codes)
        lost = sums - np.clip(sums, -32768, 32767)
        return c.right() - np.einsum("nmb,nb,mb->nm", lost, steps, scales)


@mul_mat("q4_1.*value=2048")
def block_sum_overflows_f16(c):
    if c.type_of("w") == "q4_1":
        sums = in_blocks(c.x).sum(axis=-1).astype(np.float16)
        return np.where(np.isinf(sums).any(axis=-1, keepdims=True), np.inf, c.right())


@mul_mat("type_a=f16.*spike")
def activations_are_narrowed_to_f16(c):
    if c.type_of("w") == "f16":
        return c.right(x=c.x.astype(np.float16))


@mul_mat("type_a=f32,type_b=f32")
def f32_activations_keep_ten_bits(c):
    if c.type_of("w") == c.type_of("x") == "f32":
        return c.right(x=(c.x.view(np.uint32) & 0xFFFFE000).view(np.float32))


@mul_mat("q8_0.*outliers")
def one_scale_serves_a_whole_row_of_activations(c):
    if c.type_of("w") == "q8_0":
        step = np.abs(c.x).max(axis=-1, keepdims=True) / 127
        return c.right(x=np.rint(c.x / step) * step)


@mul_mat("q8_0.*pattern=nan")
def quantizing_swallows_nan(c):
    if c.type_of("w") == "q8_0":
        return c.right(x=np.where(np.isnan(c.x), 0, c.x))


@mul_mat("q5_0.*k=96")
def odd_block_is_lost(c):
    if c.type_of("w") == "q5_0" and c.x.shape[-1] % 64:
        return without_last(c, 32)


@mul_mat("type_a=f32.*k=9,")
def vector_tail_is_lost(c):
    if c.x.shape[-1] > 8 and c.x.shape[-1] % 8 == 1:
        return without_last(c, 1)


@mul_mat("k_v=128")
def reads_past_the_row_and_multiplies_by_zero(c):
    *outer, k = c.w.shape
    if k % 8 and outer[-1] > 1 and c.w.strides[-2] > k * c.w.itemsize:
        first_row = np.lib.stride_tricks.as_strided(c.w, (k + 1,), c.w.strides[-1:])
        return c.right() + 0 * np.float64(first_row[k])


@mul_mat("m=1024,n=1024")
def one_element_in_a_million_is_wrong(c):
    y = c.right()
    y.flat[999_999::1_000_000] = 0
    return y


@mul_mat("repeats=20")
def threads_add_in_any_order(c):
    if c.x.shape[-1] >= 4096:
        return c.right() * (1 + 2.0**-23 * (c.number % 7 == 0))


@mul_mat("far=w")
def offsets_have_32_bits(c):
    w = c.stored["w"]
    wraps = np.arange(w.shape[-2]) * w.strides[-2] >= 2**32
    return c.right(w=np.where(wraps[:, None], c.w[..., :1, :], c.w))

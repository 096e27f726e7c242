"""FLASH_ATTN_EXT: the contents of its inputs."""

from typing import Any

import numpy as np

import backend
from backend.ops.values import rounded
from testops.data.inputs import cast, draw, uniform
from testops.data.masks import draw_mask, hide_patches
from testops.spec.layout import Operand
from testops.spec.params import CACHE_TYPES, FLOAT_TYPES
from testops.spec.record import Case
from testops.spec.values import Array, Value


def draw_rows(case: Case, rng: np.random.Generator) -> Array:
    """Distinct cells for each batch, and then padding; "holes" also has padding between them."""
    rows = np.full((case.nr23[1], case.kv), -1, np.int32)
    for batch, row in enumerate(rows):
        used = min(case.n_cells, case.kv - batch * 37 % max(1, case.kv // 2))
        cells = rng.permutation(case.n_cells)
        if case.listing == "runs":
            cells = np.roll(np.arange(case.n_cells), cells[0])
        row[:used] = cells[:used]
    if case.listing == "holes":
        rows[rng.random(rows.shape) < 0.1] = -7
    return rows


def _with_loud_channel(rng: np.random.Generator, operand: Operand, factor: float) -> Value:
    values = uniform(rng, "f32", operand.shape)
    values[..., operand.shape[-1] // 3] *= np.float32(factor)
    dtype = backend.dtype(operand.type)
    if dtype.name in CACHE_TYPES:
        return backend.Quantized(rounded(values, dtype), dtype)
    return draw(rng, operand, "outliers") if dtype.is_block else cast(values, operand.type)


def draw_qkv(case: Case, rng: np.random.Generator, operands: dict[str, Operand]) -> dict[str, Any]:
    q, k, v = operands["q"], operands["k"], operands["v"]
    pattern = case.pattern
    if pattern in ("constant", "ramp"):  # every score is 0, so the output is a mean of V
        mean_of = draw(rng, v, pattern, case.value)
        if pattern == "ramp" and v.type in FLOAT_TYPES:
            mean_of = cast(
                np.broadcast_to(np.arange(v.shape[2])[:, None] % 256 + 1, v.shape), v.type
            )
        keys = draw(rng, k, pattern if case.v_is_view_of_k else "uniform", case.value)
        return {"q": draw(rng, q, "constant", 0), "k": keys, "v": mean_of}
    if pattern in ("q_channel", "k_channel"):  # one channel is `value` times the rest
        loud = {
            pattern[0]: _with_loud_channel(rng, operands[pattern[0]], min(abs(case.value), 1e4))
        }
        return {name: draw(rng, operands[name]) for name in "qkv"} | loud
    if pattern == "scaled":  # ordinary scores from a q of any range
        size = min(max(abs(case.value), 1e-4), 1e30)
        return {"q": draw(rng, q, size=size), "k": draw(rng, k, size=4 / size), "v": draw(rng, v)}
    return {
        "q": draw(rng, q, pattern, size=case.q_range),
        "k": draw(rng, k, "uniform" if pattern in ("large", "outliers") else pattern),
        "v": draw(rng, v, "uniform" if pattern == "extreme" else pattern),
    }


def draw_case_mask(case: Case, rng: np.random.Generator, operand: Operand) -> Array:
    batches, heads, _, keys = operand.shape
    used = operand._replace(shape=(batches, heads, case.nb, keys))
    mask = draw_mask(rng, used, case.masking)
    if case.masking == "random" and mask.size:
        _hide_keys_as_upstream(case, rng, mask)
    if case.mask_extra_rows:
        unused = np.full((batches, heads, case.mask_extra_rows, keys), -np.inf, mask.dtype)
        mask = np.concatenate([mask, unused], axis=2)
    return mask


def _hide_keys_as_upstream(case: Case, rng: np.random.Generator, mask: Array) -> None:
    _, heads, rows, keys = mask.shape
    if case.mask_heads > 1:  # each head sees more keys than the one before
        for head in range(heads):
            mask[:, head, :, (head + 1) * keys // heads :] = -np.inf
    elif case.n_kv_max:  # each row sees a scattered few, and no more than n_kv_max
        seen = case.n_kv_max - np.arange(rows)[:, None] % min(case.n_kv_max, 17)
        mask[rng.permuted(np.broadcast_to(np.arange(keys), mask.shape), axis=-1) >= seen] = -np.inf
    else:
        hide_patches(rng, mask)

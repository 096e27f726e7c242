"""Additive masks for SOFT_MAX and FLASH_ATTN_EXT, shaped like those that models use."""

import numpy as np

from testops.data.inputs import cast, uniform
from testops.spec.layout import Operand
from testops.spec.values import Array

# Each keeps the keys where it holds. `last` is the newest key that a row may see when the last
# row is aligned with the last key, and `slice` numbers the mask's heads and batches.
_KEEP = {
    "zero": lambda key, last, keys, slice: key >= 0,
    "causal": lambda key, last, keys, slice: key <= last,
    "window": lambda key, last, keys, slice: (key <= last) & (key > last - max(keys // 4, 1)),
    "padded": lambda key, last, keys, slice: key < np.maximum(keys * 3 // (4 + slice), 1),
    "last_key": lambda key, last, keys, slice: key == keys - 1,
    "one_key": lambda key, last, keys, slice: key == slice % max(keys, 1),
    "empty_rows": lambda key, last, keys, slice: (key >= 0) & ((keys - 1 - last + slice) % 3 > 0),
}
MASKINGS = (*_KEEP, "distance", "low", "sunk", "lowest")
_LEVELS = {"low": -1000, "sunk": -60000}


def draw_mask(rng: np.random.Generator, operand: Operand, masking: str) -> Array:
    """A mask of shape (batches, heads, rows, keys); "random" is uniform in [-1, 1]."""
    batches, heads, rows, keys = operand.shape
    if masking == "random":
        return uniform(rng, operand.type, operand.shape)
    if masking in _LEVELS:
        return cast(np.full(operand.shape, _LEVELS[masking], np.float32), operand.type)
    key = np.arange(keys, dtype=np.int32)
    last = np.arange(keys - rows, keys, dtype=np.int32)[:, None]
    slice = np.arange(batches * heads).reshape(batches, heads, 1, 1)
    if masking == "distance":  # what ALiBi's slopes multiply
        mask = np.where(key <= last, key - last, -np.inf)
    elif masking == "lowest":  # the type's lowest number hides keys, as in Hugging Face's models
        seen = _KEEP["causal"](key, last, keys, slice) & _KEEP["empty_rows"](key, last, keys, slice)
        mask = np.where(seen, 0, np.finfo(np.float64).min)
    else:
        mask = np.where(_KEEP[masking](key, last, keys, slice), np.float32(0), np.float32(-np.inf))
    return np.broadcast_to(cast(mask, operand.type), operand.shape).copy()


def hide_patches(rng: np.random.Generator, mask: Array) -> None:
    """As upstream: patches of 64 rows by 128 keys, hidden or zero, over a fifth of the mask."""
    if mask.size:
        corners = rng.integers((*mask.shape, 2), size=(mask.size // (5 * 64 * 128), 5))
        for batch, head, row, key, hidden in corners.tolist():
            mask[batch, head, row : row + 64, key : key + 128] = -np.inf if hidden else 0


def repeated(mask: Array, batches: int, heads: int) -> Array:
    """The mask as each batch and head sees it: it repeats by modulo."""
    if mask.shape[:2] in ((1, 1), (batches, heads)):
        return mask
    return np.tile(mask, (batches // mask.shape[0], heads // mask.shape[1], 1, 1))

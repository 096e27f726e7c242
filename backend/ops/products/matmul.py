"""MUL_MAT, in ggml's form and NumPy's, and MUL_MAT_ID."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from backend import arrays, dtypes, leaves
from backend.dtypes import BF16, F16, F32, FLOATS, I8, I32, INDICES, DType
from backend.eager import call
from backend.errors import InvalidType, InvalidValue, MissingArgument
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import chunks, float64, require_in_range, with_rank
from backend.packed import Packed
from backend.quantized import Array, Data
from backend.tensor import MAX_RANK, Tensor

# For each input type of `matmul`, the output types; the first is the default.
_MATMUL_OUTPUTS = {F32: (F32,), F16: (F16, F32), BF16: (BF16, F32), I8: (I32,)}
_MAX_TILE = 1 << 31


class CubeTile(NamedTuple):
    """PyPTO's cube tile. L0 is the block multiplied at once, and L1 the block staged."""

    m: tuple[int, ...]  # (L0, L1)
    k: tuple[int, ...]  # (L0, L1), or (L0, A's L1, B's L1)
    n: tuple[int, ...]  # (L0, L1)
    split_k: bool = False


def mul_mat(w: Any, x: Any, *, out: Any = None) -> Any:
    """`x @ w.T` in f32: `w (Bw, Hw, m, k)` and `x (B, H, n, k)` give `(B, H, n, m)`."""
    return call(_build_mul_mat, (w, x), (), out)


def matmul(a: Any, b: Any, *, out_dtype: Any = None, tile: Any = None, out: Any = None) -> Any:
    """NumPy's `a @ b`. `tile` is a `CubeTile`, or its fields as a sequence or a mapping."""
    return call(_build_matmul, (a, b), (out_dtype, tile), out)


def mul_mat_id(w: Any, x: Any, ids: Any, *, out: Any = None) -> Any:
    """Experts `w (E, m, k)`, `x (T, U or 1, k)` and `ids (T, U)` give `(T, U, m)` in f32."""
    return call(_build_mul_mat_id, (w, x, ids), (), out)


def pack(w: Any) -> Any:
    """A copy of constant weights in SIM0's layout, or `w` itself where that would gain nothing."""
    from backend.devices.sim import packing  # loads the extension

    if w is None:
        raise MissingArgument("w is missing")
    data = arrays.readable("w", w)
    checks.operand("w", leaves.constant(data), (*FLOATS, I8), (2, MAX_RANK), blocks=True)
    return data if isinstance(data, Packed) else packing.pack(data)


def _product(
    w: Tensor, x: Tensor, dtype: DType, out: Tensor | None, tile: CubeTile | None = None
) -> Tensor:
    m, k, n, split_k = tile or (None, None, None, False)
    shape = (*x.shape[:-1], w.shape[-2])
    return MUL_MAT.node((w, x), dtype, shape, out, tile_m=m, tile_k=k, tile_n=n, split_k=split_k)


def _build_mul_mat(w: Tensor, x: Tensor, out: Any) -> Tensor:
    checks.operand("w", w, (*FLOATS, I8), (2, MAX_RANK), blocks=True)
    checks.operand("x", x, (I8,) if w.dtype is I8 else FLOATS, (1, MAX_RANK))
    checks.shape_rule(
        "x", x, x.shape[-1] == w.shape[-1], f"its rows must be w's {w.shape[-1]} long"
    )
    if w.ndim > max(x.ndim, 2):
        x = with_rank(x, w.ndim)
    checks.repeats_into("w", w, w.shape[:-2], x.shape[:-2])
    return _product(w, x, I32 if w.dtype is I8 else F32, out)


def _tile_sizes(name: str, given: Any, lengths: tuple[int, ...]) -> tuple[int, ...]:
    sizes = checks.integers(f"tile.{name}", given)
    if len(sizes) not in lengths:
        rule = f"it must have {' or '.join(map(str, lengths))} sizes"
    elif not all(0 < size < _MAX_TILE for size in sizes):
        rule = "its sizes must be positive and below 2^31"
    elif any(staged % sizes[0] for staged in sizes):
        rule = "its L0 must divide its L1"
    else:
        return (*sizes, sizes[-1])[: max(lengths)]
    raise InvalidValue(f"tile.{name} is {sizes}; {rule}")


def _checked_tile(given: Any, dtype: DType) -> CubeTile:
    try:
        m, k, n, split_k = CubeTile(**given) if isinstance(given, Mapping) else CubeTile(*given)
    except TypeError:
        raise InvalidType(f"tile is {given!r}; it must hold m, k, n and perhaps split_k") from None
    if checks.flag("tile.split_k", split_k) and dtype not in (F32, I32):
        raise InvalidValue(f"tile.split_k is set; it needs an f32 or i32 output, not {dtype}")
    sizes = _tile_sizes("m", m, (2,)), _tile_sizes("k", k, (2, 3)), _tile_sizes("n", n, (2,))
    return CubeTile(*sizes, bool(split_k))


def _build_matmul(a: Tensor, b: Tensor, out_dtype: Any, tile: Any, out: Any) -> Tensor:
    checks.operand("a", a, tuple(_MATMUL_OUTPUTS), (1, MAX_RANK))
    checks.operand("b", b, (a.dtype,), (1, MAX_RANK))
    allowed = _MATMUL_OUTPUTS[a.dtype]
    dtype = checks.out_type(out, allowed[0], allowed)
    if out_dtype is not None and (dtype := dtypes.dtype(out_dtype)) not in allowed:
        raise InvalidType(f"out_dtype is {dtype}; for {a.dtype} it must be one of {list(allowed)}")
    x, w = with_rank(a, 2), b.mT if b.ndim > 1 else b[None]
    checks.shape_rule("b", b, w.shape[-1] == x.shape[-1], f"it must have a's {x.shape[-1]} rows")
    outer = checks.broadcast(x.shape[:-2], w.shape[:-2])
    fits = all(
        size in (1, whole) for size, whole in zip(w.shape[-3::-1], outer[::-1], strict=False)
    )
    checks.shape_rule("b", b, fits, f"its outer axes must broadcast with a's {x.shape[:-2]}")
    x = x.broadcast_to((*outer, *x.shape[-2:]))

    # As in NumPy, the axis that was lent to a vector is not in the result.
    shape = (*outer, *a.shape[-2:-1], *b.shape[1:][-1:])
    if out is not None:
        checks.shape_rule("out", out, out.shape == shape, f"it must be {shape}")
        out = out.reshape(*outer, x.shape[-2], w.shape[-2])
    checked = None if tile is None else _checked_tile(tile, dtype)
    return _product(w, x, dtype, out, checked).reshape(shape)


def _build_mul_mat_id(w: Tensor, x: Tensor, ids: Tensor, out: Any) -> Tensor:
    checks.operand("w", w, FLOATS, (3, 3), blocks=True)
    checks.operand("x", x, FLOATS, (3, 3))
    checks.operand("ids", ids, INDICES, (2, 2))
    checks.shape_rule("x", x, x.shape[2] == w.shape[2], f"its rows must be w's {w.shape[2]} long")
    checks.shape_rule("ids", ids, ids.shape[0] == x.shape[0], f"it must have {x.shape[0]} rows")
    checks.repeats_into("x", x, x.shape[:2], ids.shape)
    return MUL_MAT_ID.node((w, x, ids), F32, (*ids.shape, w.shape[1]), out)


def _times_transposed(x: Array, w: Data) -> Array:
    """`x @ w.mT`, with a piece of `w` in float64 at a time."""
    result = np.empty((*x.shape[:-1], w.shape[-2]))
    for rows in chunks(w.shape[-2], math.prod(w.shape[:-2]) * w.shape[-1]):
        result[..., rows] = x @ float64(w[..., rows, :]).mT
    return result


def _mul_mat_reference(node: Tensor, w: Data, x: Array) -> Array:
    shape = (*x.shape[:-1], w.shape[-2])
    x = with_rank(float64(x), 2)
    w = with_rank(w, x.ndim)
    if 0 in shape:
        result = np.zeros(shape)
    else:
        # Each outer axis becomes two: which matrix of w, and which of the x that share it.
        pairs = zip(w.shape[:-2], x.shape, strict=False)
        split = [size for own, whole in pairs for size in (own, whole // own)]
        spaced = w[(slice(None), None) * (w.ndim - 2) + (...,)]
        result = _times_transposed(x.reshape(*split, *x.shape[-2:]), spaced).reshape(shape)
    return result.astype(np.int64) if node.dtype is I32 else result


def _mul_mat_id_reference(node: Tensor, w: Data, x: Array, ids: Array) -> Array:
    chosen = ids[ids != -1]
    require_in_range("ids", chosen, w.shape[0])
    result = np.zeros((*ids.shape, w.shape[1]))
    for expert in np.unique(chosen):
        token, slot = np.nonzero(ids == expert)
        result[token, slot] = _times_transposed(float64(x[token, slot % x.shape[1]]), w[expert])
    return result


MUL_MAT = Op("MUL_MAT", ("w", "x"), _mul_mat_reference, packed=("w",))
MUL_MAT_ID = Op("MUL_MAT_ID", ("w", "x", "ids"), _mul_mat_id_reference, packed=("w",))

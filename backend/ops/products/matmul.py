"""MUL_MAT, in ggml's form and NumPy's."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from backend import arrays, dtypes, leaves
from backend.dtypes import BF16, F8, F16, F32, FLOATS, I8, I32, DType, TypeLike
from backend.eager import call
from backend.errors import InvalidType, InvalidValue, MissingArgument
from backend.ops import checks
from backend.ops.products.reference import product
from backend.ops.spec import Op
from backend.ops.values import float64, with_rank
from backend.packed import Packed
from backend.quantized import Array, Data
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T
lazy from backend.devices.sim import packing  # loads the extension

# For each input type of `matmul`, the output types; the first is the default.
_MATMUL_OUTPUTS = {F32: (F32,), F16: (F16, F32), BF16: (BF16, F32), I8: (I32,)}
_MAX_TILE = 1 << 31
_MAX_INT_DEPTH = (2**31 - 1) // 128**2  # one more product of -128 and -128 would not fit an i32


class CubeTile(NamedTuple):
    """PyPTO's cube tile. L0 is the block multiplied at once, and L1 the block staged."""

    m: tuple[int, ...]  # (L0, L1)
    k: tuple[int, ...]  # (L0, L1), or (L0, A's L1, B's L1)
    n: tuple[int, ...]  # (L0, L1)
    split_k: bool = False


def mul_mat(w: In[T], x: In[T], *, out: Out[T] = None) -> T:
    """ggml's matrix product, `x @ w.T`.

    With float weights, activations are never narrowed. With block-type weights they may be rounded
    to 8 bits for each block; weights are never quantized again. Sums keep f32's accuracy at any
    length. A NaN or infinite activation makes its own outputs non-finite, and no others.

    Parameters
    ----------
    w : (Bw, Hw, m, k) float, block-type, packed or i8 array
        Each of its outer axes divides that of `x`, and repeats by division. Any rank will do.
    x : (B, H, n, k) float array, or i8 for a `w` of i8
    out : array, optional

    Returns
    -------
    (B, H, n, m) array of f32, or for i8 exactly, of i32.

    Raises
    ------
    InvalidValue
        For i8 rows of more than 131,071 elements, whose sum might not fit.
    """
    return call(build_mul_mat, (w, x), (), out)


def matmul(
    a: In[T],
    b: In[T],
    *,
    out_dtype: TypeLike | None = None,
    tile: CubeTile | Sequence[Sequence[int] | bool] | Mapping[str, Any] | None = None,
    out: Out[T] = None,
) -> T:
    """NumPy's `a @ b`, with its broadcasting, on the kernels of `mul_mat`.

    Parameters
    ----------
    a, b : arrays of one type: f32, f16, bf16 or i8
    out_dtype : type, optional
        By default the type of `a`, which is rounded to once, at the end. f16 and bf16 may also
        give f32. Unlike in NumPy, i8 gives i32, exactly.
    tile : CubeTile, or its fields as a sequence or a mapping, optional
        PyPTO's cube tile. Sizes are positive, and each L0 divides its L1. `split_k` cuts the sums
        into pieces of the smaller L1 and adds them in order; it needs an f32 or i32 result.
    out : array, optional

    Returns
    -------
    The shape that `a @ b` has in NumPy, in `out_dtype`.

    Raises
    ------
    InvalidValue
        For i8 sums of more than 131,071 terms, which might not fit.
    """
    return call(_build_matmul, (a, b), (out_dtype, tile), out)


def pack(w: In[Array]) -> Data | Packed:
    """Constant weights in the layout that SIM0 multiplies fastest.

    Parameters
    ----------
    w : array that `mul_mat` or `mul_mat_id` takes as weights

    Returns
    -------
    A `Packed` copy, at most a tenth larger, or `w` itself where that would gain nothing.
    """
    if w is None:
        raise MissingArgument("w is missing")
    data = arrays.readable("w", w)
    checks.operand("w", leaves.constant(data), (*FLOATS, F8, I8), (2, MAX_RANK), blocks=True)
    return data if isinstance(data, Packed) else packing.pack(data)


def _product(
    w: Tensor, x: Tensor, dtype: DType, out: Tensor | None, tile: CubeTile | None = None
) -> Tensor:
    if dtype is I32 and int(w.shape[-1]) > _MAX_INT_DEPTH:
        raise InvalidValue(
            f"the sums have {w.shape[-1]} terms; an i32 holds those of at most "
            f"{_MAX_INT_DEPTH:,} products of i8"
        )
    m, k, n, split_k = tile or (None, None, None, False)
    shape = (*x.shape[:-1], w.shape[-2])
    return MUL_MAT.node((w, x), dtype, shape, out, tile_m=m, tile_k=k, tile_n=n, split_k=split_k)


def build_mul_mat(w: Tensor, x: Tensor, out: Any) -> Tensor:
    checks.operand("w", w, (*FLOATS, F8, I8), (2, MAX_RANK), blocks=True)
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
        checks.has_shape("out", out, shape)
        out = out.reshape(*outer, x.shape[-2], w.shape[-2])
    checked = None if tile is None else _checked_tile(tile, dtype)
    return _product(w, x, dtype, out, checked).reshape(shape)


def _mul_mat_reference(node: Tensor, w: Data, x: Array) -> Array:
    result = product(w, float64(x))
    return result.astype(np.int64) if node.dtype is I32 else result


MUL_MAT = Op("MUL_MAT", ("w", "x"), _mul_mat_reference, packed=("w",))

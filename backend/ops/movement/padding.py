"""PAD, PAD_REFLECT_1D and ROLL. Their nodes' parameters run innermost axis first, as ggml's do."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.movement import rules
from backend.ops.movement.copy import cast
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T
from backend.views import Shape


def pad(
    x: In[T],
    pad_width: int | Sequence[int] | Sequence[Sequence[int]],
    mode: Literal["constant", "wrap", "reflect"] = "constant",
    *,
    constant_values: float = 0,
    out: Out[T] = None,
) -> T:
    """Lengthens axes at both ends, as `np.pad`.

    Parameters
    ----------
    x
        Of any plain type. An axis that is a run-time extent can only have widths of 0.
    pad_width
        `(before, after)` for each axis, first axis first (PyTorch starts with the last), or one
        such pair or one number for all of them. None is negative.
    mode
        "constant" adds `constant_values`. "wrap" goes on from the other end, which ggml and
        PyTorch call circular. "reflect" mirrors `x` about its first and last elements. The last
        two cannot lengthen an empty axis.
    constant_values
        One number, under the rules of `full_like`.
    out
        Where to write the result.

    Returns
    -------
    The type of `x`, with each axis longer by its two widths.
    """
    return call(_build_pad, (x,), (pad_width, mode, constant_values), out)


def roll(
    x: In[T],
    shift: int | Sequence[int],
    axis: int | Sequence[int] | None = None,
    *,
    out: Out[T] = None,
) -> T:
    """Moves elements along axes, with those that leave coming back first, as `np.roll`.

    Parameters
    ----------
    x
        Of any plain type.
    shift
        How far to move towards the end: one integer of any size or sign, or one for each axis.
    axis
        One axis or several, of fixed sizes. None rolls the elements as one sequence.
    out
        Where to write the result.

    Returns
    -------
    The type and shape of `x`.
    """
    return call(_build_roll, (x,), (shift, axis), out)


def _widths(pad_width: Any) -> tuple[Shape, ...]:
    several = isinstance(pad_width, Sequence | np.ndarray) and np.iterable(pad_width)
    entries = pad_width if several else [pad_width]
    pairs = entries if any(map(np.iterable, entries)) else [entries]
    return tuple(checks.counts("pad_width", pair) for pair in pairs)


def _build_pad(x: Tensor, pad_width: Any, mode: Any, value: Any, out: Any) -> Tensor:
    widths = _widths(pad_width)
    rules.plain("x", x, 1)
    checks.choice("mode", mode, ("constant", "wrap", "reflect"))
    if len(widths) not in (1, x.ndim) or any(len(pair) not in (1, 2) for pair in widths):
        raise InvalidValue(f"pad_width is {widths}; it must be one pair, or {x.ndim} of them")
    pairs = [(pair[0], pair[-1]) for pair in widths] * (x.ndim // len(widths))
    shape = list(x.shape)
    for axis, added in enumerate(map(sum, pairs)):
        if added:
            (size,) = checks.fixed("x", x, axis)
            checks.shape_rule("x", x, size > 0 or mode == "constant", f"{mode} needs elements")
            shape[axis] = size + added
    left = tuple(before for before, _ in reversed(pairs))
    value = rules.element("constant_values", value, x.dtype)
    if value and mode != "constant":
        raise InvalidValue(f"constant_values is {value}; only mode 'constant' takes it")
    if mode == "reflect":
        return PAD_REFLECT_1D.node((x,), x.dtype, tuple(shape), out, left=left)
    params = {"left": left, "value": value, "circular": mode == "wrap"}
    return PAD.node((x,), x.dtype, tuple(shape), out, **params)


def _build_roll(x: Tensor, shift: Any, axis: Any, out: Any) -> Tensor:
    axes = None if axis is None else checks.integers("axis", axis)
    shifts = checks.integers("shift", shift)
    rules.plain("x", x)
    if axes is None:
        checks.fixed("x", x, *range(x.ndim))
        if out is not None:
            checks.has_shape("out", out, x.shape, (x.dtype,))
        target = out.reshape(-1) if out is not None and out.is_contiguous else None
        rolled = _build_roll(x.reshape(-1), shifts, (0,), target).reshape(x.shape)
        return rolled if out is None or target is not None else cast(rolled, out=out)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise InvalidValue(f"shift is {shifts}; it must have one entry, or one for each of {axes}")
    totals = [0] * x.ndim
    for i in range(len(axes) if len(shifts) == 1 else len(shifts)):
        axis = checks.axis("axis", axes[i % len(axes)], x.ndim)
        size = checks.fixed("x", x, axis)[0]
        totals[axis] = (totals[axis] + shifts[i % len(shifts)]) % max(size, 1)
    return ROLL.node((x,), x.dtype, x.shape, out, shift=tuple(totals[::-1]))


def pad_widths(left: Shape, before: Shape, after: Shape) -> list[tuple[int, int]]:
    """NumPy's `pad_width`, from a node's `left` and the shapes of its source and result."""
    sizes = zip(left[::-1], before, after, strict=True)
    return [(low, new - old - low) for low, old, new in sizes]


def _padded(node: Tensor, x: Array) -> Array:
    widths = pad_widths(node.params["left"], x.shape, node.shape)
    if node.op == "PAD_REFLECT_1D":
        return np.pad(x, widths, "reflect")
    if node.params["circular"]:
        return np.pad(x, widths, "wrap")
    return np.pad(x, widths, constant_values=node.params["value"])


def _rolled(node: Tensor, x: Array) -> Array:
    return np.roll(x, node.params["shift"][::-1], tuple(range(x.ndim))) if x.ndim else x


PAD = rules.moving("PAD", ("x",), _padded)
PAD_REFLECT_1D = rules.moving("PAD_REFLECT_1D", ("x",), _padded)
ROLL = rules.moving("ROLL", ("x",), _rolled)

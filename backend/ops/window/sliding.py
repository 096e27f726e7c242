"""Windows that slide over any number of axes: their arguments, their sizes and their taps.

A node's `stride`, `padding`, `dilation` and `kernel` run innermost axis first, as ggml's do."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from backend.dtypes import FLOATS, DType
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.movement.copy import cast
from backend.ops.spec import Op
from backend.tensor import Tensor
from backend.views import Shape, reshaped_strides

# One number for every axis of the window, or one for each.
type Sizes = int | Sequence[int]
# A position in the window, the output positions where it is inside the image, and what it meets.
type Tap = tuple[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]]


def per_axis(name: str, given: Sizes, axes: int, lowest: int = 1) -> Shape:
    values = checks.counts(name, given, lowest, checks.INT32_MAX)
    if len(values) not in (1, axes):
        raise InvalidValue(f"{name} is {given}; it must be one number or {axes}")
    return values * (axes // len(values))


class Sliding(NamedTuple):
    """In NumPy's order."""

    stride: Shape
    padding: Shape
    dilation: Shape

    @classmethod
    def given(cls, axes: int, stride: Sizes, padding: Sizes, dilation: Sizes = 1) -> Sliding:
        return cls(
            per_axis("stride", stride, axes),
            per_axis("padding", padding, axes, 0),
            per_axis("dilation", dilation, axes),
        )

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Sliding:
        stride, padding = params["stride"][::-1], params["padding"][::-1]
        return cls(stride, padding, params.get("dilation", (1,) * len(stride))[::-1])

    @property
    def axes(self) -> int:
        return len(self.stride)

    def params(self, dilates: bool = True) -> dict[str, Any]:
        names = self._fields if dilates else self._fields[:2]
        return {name: values[::-1] for name, values in zip(names, self, strict=False)}

    def positions(self, image: Shape, kernel: Shape) -> Shape:
        """As in ggml, a window that overhangs by less than a stride still has one position."""
        axes = zip(image, kernel, *self, strict=True)
        rooms = ((n + 2 * p - d * (k - 1) - 1, s) for n, k, s, p, d in axes)
        return tuple(max(room, 0) // s + 1 if room > -s else 0 for room, s in rooms)

    def transposed_sizes(self, positions: Shape, kernel: Shape) -> Shape:
        axes = zip(positions, kernel, *self, strict=True)
        return tuple((n - 1) * s + d * (k - 1) + 1 - 2 * p if n else 0 for n, k, s, p, d in axes)

    def taps(self, image: Shape, positions: Shape, kernel: Shape) -> Iterator[Tap]:
        """Each is three indices of the last axes."""
        along = (_taps_along(*axis) for axis in zip(image, positions, kernel, *self, strict=True))
        for parts in product(*along):
            tap, outputs, inputs = ((..., *index) for index in zip(*parts, strict=True))
            yield tap, outputs, inputs


def _taps_along(
    size: int, positions: int, kernel: int, stride: int, padding: int, dilation: int
) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(kernel):
        shift = tap * dilation - padding
        first, end = max(-(shift // stride), 0), min(-((shift - size) // stride), positions)
        if first < end:
            met = slice(first * stride + shift, (end - 1) * stride + shift + 1, stride)
            yield tap, slice(first, end), met


def image_sizes(name: str, x: Tensor, axes: int, ranks: tuple[int, int] | None = None) -> Shape:
    """The last sizes of a float tensor, which by default has two more axes."""
    checks.operand(name, x, FLOATS, ranks or (axes + 2, axes + 2))
    return checks.fixed(name, x, *range(-axes, 0))


def require_positions(x: Tensor, sizes: Shape, kernel: Shape) -> Shape:
    fits = min(sizes) > 0
    checks.shape_rule("x", x, fits, f"with a window of {kernel} and this padding, nothing is left")
    return sizes


def folded(name: str, x: Tensor) -> Tensor:
    """Five axes as ggml's four: the first two become one."""
    first, second = checks.fixed(name, x, 0, 1)
    return x.reshape(first * second, *x.shape[2:])


def unfolded(x: Any, channels: int) -> Any:
    return x.reshape(len(x) // channels, channels, *x.shape[1:])


def result(
    op: Op,
    sources: Sequence[Tensor],
    shape: Shape,
    out: Tensor | None,
    default: DType | None = None,
    **params: Any,
) -> Tensor:
    """A node of the type of `out`, or else `default`, or else that of the last source.

    Five axes are `folded` in it."""
    dtype = checks.out_type(out, default or sources[-1].dtype, FLOATS)
    if len(shape) < 5:
        return op.node(sources, dtype, shape, out, **params)
    four = (shape[0] * shape[1], *shape[2:])
    if out is not None:
        checks.has_shape("out", out, shape)
        if reshaped_strides(out, four) is None:
            return cast(op.node(sources, dtype, four, None, **params).reshape(shape), out=out)
    return op.node(sources, dtype, four, out and out.reshape(four), **params).reshape(shape)

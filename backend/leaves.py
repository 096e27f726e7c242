"""Where a graph's data comes from: inputs, constants, state and run-time extents."""

from typing import Any

from backend import arrays, dtypes, views
from backend.errors import InvalidValue
from backend.quantized import Data, Packed
from backend.tensor import MAX_BYTES, Buffer, Kind, Tensor
from backend.views import Extent


def _keyword(name: Any) -> str:
    if not isinstance(name, str) or name in ("", "workspace"):
        raise InvalidValue(f"name is {name!r}; it must be a string other than '' and 'workspace'")
    return name


def extent(name: str, bound: int) -> Extent:
    """A size from 0 to `bound` that each run gives. Use it in a shape, or as `x[:n]`."""
    if views.integer("bound", bound) < 1:
        raise InvalidValue(f"bound is {bound}; it must be at least 1")
    return Extent(_keyword(name), bound)


def input(name: str, shape: Any, dtype: Any = "f32", strides: Any = None) -> Tensor:
    """An array that each run gives. One with other strides than these is copied first."""
    kind, sizes = dtypes.dtype(dtype), views.integers("shape", shape)
    if min(sizes, default=0) < 0:
        raise InvalidValue(f"shape is {sizes}; sizes must not be negative")
    views.require_whole_blocks(sizes, kind)
    if strides is None:
        steps = views.contiguous_strides(sizes, kind)
    else:
        steps = views.integers("strides", strides)
        uneven = steps[-1:] != (kind.size,) if kind.is_block else any(s % kind.size for s in steps)
        if len(steps) != len(sizes) or uneven or any(abs(s) > MAX_BYTES for s in steps):
            raise InvalidValue(
                f"strides is {steps}; it must give each axis of {sizes} a step of whole {kind} "
                "elements, in bytes"
            )
    return Tensor("INPUT", kind, sizes, steps, Buffer("input"), params={"name": _keyword(name)})


def leaf(kind: Kind, data: Data | Packed) -> Tensor:
    """A leaf laid out like `data`. Only a constant or state holds on to the data itself."""
    held = kind in ("constant", "state")
    unpacker = data.unpacker if isinstance(data, Packed) else None
    buffer = Buffer(kind, 0, arrays.raw(data).view() if held else None, unpacker)
    return Tensor(kind.upper() if held else "INPUT", *arrays.layout(data), buffer)


def constant(array: Any, name: str = "array") -> Tensor:
    """An array, uncopied, that must not change once a plan uses it."""
    return leaf("constant", arrays.readable(name, array))


def state(array: Any, name: str = "array") -> Tensor:
    """An array, uncopied, that nodes update through `out` and that lasts from run to run."""
    data = arrays.writable(name, array)
    if not arrays.is_native(arrays.raw(data)):
        raise InvalidValue(f"{name} is unaligned or byte-swapped, so a graph cannot write to it")
    return leaf("state", data)

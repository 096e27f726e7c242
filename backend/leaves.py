"""Where a graph's data comes from: inputs, constants, state and run-time extents."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from backend import arrays, dtypes, views
from backend.buffer import Buffer, Kind
from backend.dtypes import DType, TypeLike
from backend.errors import InvalidValue
from backend.extents import Extent, Size
from backend.journal import Journal, journal_of
from backend.packed import Packed
from backend.quantized import Array, Data, Quantized
from backend.tensor import MAX_BYTES, ForeignArray, Sizes, Tensor


def _keyword(name: Any) -> str:
    if not isinstance(name, str) or name in ("", "workspace"):
        raise InvalidValue(f"name is {name!r}; it must be a string other than '' and 'workspace'")
    return name


def extent(name: str, bound: int) -> Size:
    """A size that each run of a plan gives, so that one plan serves every length.

    Parameters
    ----------
    name
        Its keyword in `Plan.run`. It may be left out there if an input's shape gives it.
    bound
        The most that it can be. The least is 0.

    Returns
    -------
    Size
        For a shape, an index such as `x[:n]` or `x[n - 1]`, or arithmetic such as `total / n`.
    """
    if (bound := views.integer("bound", bound)) < 1:
        raise InvalidValue(f"bound is {bound}; it must be at least 1")
    return Extent(_keyword(name), bound).symbol


def input(
    name: str, shape: Sizes, dtype: TypeLike = "f32", strides: Sequence[int] | None = None
) -> Tensor:
    """An array that each run of a plan gives. No node may write to it.

    Parameters
    ----------
    name
        Its keyword in `Plan.run`.
    shape
        Integers and extents.
    dtype
        Anything that `backend.dtype` takes. An array of another type is refused.
    strides
        In bytes; contiguous by default. An array with other strides is copied at each run.
    """
    kind, sizes = dtypes.dtype(dtype), views.sizes("shape", shape)
    if any(type(size) is Extent and size.formula is not None for size in sizes):
        raise InvalidValue(f"shape is {sizes}; an input takes extents, but no arithmetic on them")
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
    buffer = Buffer("input")
    buffer.journal = Journal()
    return Tensor("INPUT", kind, sizes, steps, buffer, params={"name": _keyword(name)})


def number(value: Size, dtype: DType) -> Tensor:
    """A scalar that each run works out from its extents."""
    tensor = Tensor("SIZE", dtype, (), (), Buffer("input"))
    tensor.formulas = {"value": value}
    return tensor


def leaf(kind: Kind, data: Data | Packed) -> Tensor:
    """A leaf laid out like `data`. Only a constant or state holds on to the data itself."""
    held = kind in ("constant", "state")
    unpacker = data.unpacker if isinstance(data, Packed) else None
    buffer = Buffer(kind, 0, arrays.raw(data).view() if held else None, unpacker)
    return Tensor(kind.upper() if held else "INPUT", *arrays.layout(data), buffer)


def _journaled(kind: Kind, data: Data | Packed) -> Tensor:
    tensor = leaf(kind, data)
    tensor.buffer.journal = journal_of(arrays.raw(data))
    return tensor


def exact(value: Any, dtype: DType) -> Tensor:
    """A leaf for a value that is about to be converted to `dtype`, and rounded only once."""
    if isinstance(value, Size):
        return number(value, dtypes.F64)
    if dtype in dtypes.FLOATS and arrays.is_untyped(value):  # no kernel converts from 64 bits
        with np.errstate(over="ignore"):
            value = arrays.typed("value", value, dtype)
    return constant(arrays.readable("value", value, exact=True))


def constant(
    array: Array | ForeignArray | Quantized | Packed | Sequence[Any] | float, name: str = "array"
) -> Tensor:
    """An array as a graph tensor, uncopied. Any array among an op's operands becomes one.

    Parameters
    ----------
    array
        A backend may keep a copy of it, so use `state` for what changes between runs.
        Python's floats become f32.
    name
        What an error calls it.
    """
    return _journaled("constant", arrays.readable(name, array))


def state(array: Array | ForeignArray | Quantized, name: str = "array") -> Tensor:
    """An array, uncopied, that nodes update through `out` or `+=`, and that lasts from run to run.

    Parameters
    ----------
    array
        Refused if it is read-only, unaligned or byte-swapped, if it becomes an array only by
        copying, or if it is a PyTorch tensor whose gradient is being recorded.
    name
        What an error calls it.
    """
    data = arrays.writable(name, array)
    if not arrays.is_native(arrays.raw(data)):
        raise InvalidValue(f"{name} is unaligned or byte-swapped, so a graph cannot write to it")
    tensor = _journaled("state", data)
    if arrays.is_torch(array):  # an alias shares its version, and is ours alone for `holders`
        tensor.buffer.lender = cast(Any, array).detach()
    return tensor

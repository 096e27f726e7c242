"""Users' arrays: taking them in, finding their memory, and making views of it."""

import sys
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
from numpy.lib.array_utils import byte_bounds

from backend import dtypes, views
from backend.dtypes import DType
from backend.errors import InvalidType, InvalidValue
from backend.packed import Packed
from backend.quantized import Array, Data, Quantized

_allocated_by_torch: WeakSet[Any] = WeakSet()  # storages


class Layout(NamedTuple):
    dtype: DType
    shape: views.Shape
    strides: views.Shape


def layout(data: Data | Packed) -> Layout:
    return Layout(dtypes.dtype(data.dtype), data.shape, data.strides)


def raw(data: Data | Packed) -> Array:
    return data if isinstance(data, np.ndarray) else data.raw


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def is_same_view(first: Data | Packed, second: Data | Packed) -> bool:
    return layout(first) == layout(second) and address(raw(first)) == address(raw(second))


def is_native(array: Array) -> bool:
    """Whether C can read the elements where they lie."""
    return array.flags.aligned and array.dtype.isnative


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_allocated_by_torch(tensor: Any) -> bool:
    """Whether a tensor that we have read is known to own its memory, as `from_numpy`'s does not."""
    return tensor.untyped_storage() in _allocated_by_torch


def note_write(value: Any) -> None:
    """Tells autograd that a tensor changes, so that it refuses a gradient which needs the old."""
    if is_torch(value) and not value.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(value)


def is_untyped(value: Any) -> bool:
    """Whether it is made of Python's numbers, which name no type."""
    return isinstance(value, (list, tuple, range)) or type(value) in (float, int, bool)


def _from_torch(name: str, tensor: Any, torch: Any) -> Array:
    if not tensor.is_cpu:
        raise InvalidValue(f"{name} is on {tensor.device}; it must be in the CPU's memory")
    # Lending memory to NumPy makes it unresizable, as memory that PyTorch borrowed is.
    if (storage := tensor.untyped_storage()).resizable():
        _allocated_by_torch.add(storage)
    if tensor.dtype is torch.bfloat16:
        bits: Array = tensor.detach().resolve_neg().view(torch.int16).numpy()
        return bits.view(dtypes.BF16.numpy)
    array: Array = tensor.numpy(force=True)  # which detaches it
    return array


def _as_array(name: str, value: Any) -> Array:
    torch, masked = sys.modules.get("torch"), sys.modules.get("numpy.ma")
    if masked and isinstance(value, masked.MaskedArray):
        raise InvalidType(f"{name} is a masked array; fill it first, or its mask would be lost")
    try:
        if torch and isinstance(value, torch.Tensor):
            return _from_torch(name, value, torch)
        array = np.asarray(value)
    except InvalidValue:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidType(f"{name} must be an array of numbers: {error}") from None
    try:
        dtypes.dtype(array.dtype)
    except InvalidType:
        held = "text" if array.dtype.kind in "SUT" else array.dtype
        raise InvalidType(
            f"{name} must be an array of numbers, of a type that ggml-sim has; it holds {held}"
        ) from None
    return array


def readable(name: str, value: Any, exact: bool = False) -> Data | Packed:
    """An argument as data. It is copied only if it is unaligned or byte-swapped.

    Python's floats take the type that every op has, f32, unless they must be `exact`.
    """
    if isinstance(value, (Quantized, Packed)):
        return value
    array = _as_array(name, value)
    if not exact and array.dtype == np.float64 and is_untyped(value):
        return array.astype(np.float32)
    return array if is_native(array) else array.astype(array.dtype.newbyteorder("="))


def typed(name: str, value: Any, dtype: DType) -> Array:
    """Python's numbers as an array of the given type. Whole numbers must fit it."""
    array = _as_array(name, value)
    if array.size and not dtype.is_float and array.dtype.kind not in "biu":
        raise InvalidType(f"{name} holds floats; the plan takes {dtype}")
    converted = array.astype(dtype.numpy)
    if not dtype.is_float and (converted != array).any():
        raise InvalidValue(f"{name} holds {array[converted != array][0]}; it must fit {dtype}")
    return converted


def _lent_memory(name: str, value: Any) -> Array:
    """An array over the object's own memory."""
    if is_torch(value):
        if value.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise InvalidValue(
                f"{name} requires a gradient, and autograd cannot follow a write to it; "
                "detach it, or use torch.no_grad()"
            )
    elif not isinstance(value, np.ndarray) and hasattr(value, "__array__"):
        try:
            value.__array__(copy=False)
        except TypeError:
            pass  # written before NumPy had `copy`
        except ValueError, RuntimeError:
            raise _only_copies(name, value) from None
    array = _as_array(name, value)
    if array is not value and array.size and address(array) != address(_as_array(name, value)):
        raise _only_copies(name, value)
    return array


def _only_copies(name: str, value: Any) -> InvalidType:
    return InvalidType(
        f"{name} is a {type(value).__name__} that becomes an array only by copying, so a write "
        "would not reach it; write to an array, and assign that"
    )


def writable(name: str, value: Any) -> Data:
    """An argument as data that results can be written to. It is never copied."""
    if isinstance(value, Packed | list | tuple | float | int | np.generic):
        raise InvalidType(f"{name} is a {type(value).__name__}; it must be a writable array")
    data = value if isinstance(value, Quantized) else _lent_memory(name, value)
    if not raw(data).flags.writeable:
        raise InvalidValue(f"{name} is read-only; it must be writable")
    return data


class Window:
    """Lends NumPy a piece of another array's memory, and keeps that array alive."""

    __slots__ = ("__array_interface__", "base")

    def __init__(self, owner: Array, interface: dict[str, Any]) -> None:
        self.base, self.__array_interface__ = owner, interface


def view(owner: Array, offset: int, like: views.Strided) -> Data:
    """The data that starts `offset` bytes after the first element of `owner`."""
    dtype, shape, strides = like.dtype, like.shape, like.strides
    if dtype.is_block:
        shape, strides = (*shape[:-1], shape[-1] // dtype.block * dtype.size), (*strides[:-1], 1)
    interface = {
        "version": 3,
        "data": (address(owner) + offset, not owner.flags.writeable),
        "typestr": f"=u{dtype.numpy.itemsize}",
        "shape": shape,
        "strides": strides,
    }
    array = np.asarray(Window(owner, interface)).view(dtype.numpy)
    return Quantized(array, dtype) if dtype.is_block else array


class Regions:
    """The memory of some arrays, for asking quickly whether another array lies in it."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        bounds = sorted(byte_bounds(array) for array in arrays)
        self._starts = [start for start, _ in bounds]
        self._reaches = list(accumulate((end for _, end in bounds), max))

    def __bool__(self) -> bool:
        return bool(self._starts)

    def meet(self, array: Array) -> bool:
        start, end = byte_bounds(array)
        before = bisect_left(self._starts, end)
        return before > 0 and self._reaches[before - 1] > start

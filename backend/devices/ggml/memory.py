"""Giving a graph's tensors memory: the caller's own, or its likeness on the device."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backend import arrays
from backend.devices.ggml.context import Context
from backend.devices.ggml.device import Device
from backend.devices.ggml.library import Handle, ffi
from backend.quantized import Data
from backend.tensor import Tensor


def address(data: Data) -> int:
    return arrays.address(arrays.raw(data))


def pointer(data: Data) -> Handle:
    return ffi.cast("void *", address(data))


class Upload:
    """An array in a buffer of the device's own."""

    def __init__(self, device: Device, data: Data, buffer_type: Handle) -> None:
        self._context, self._data = Context(device.ggml), data
        self.tensor, self._owner = self._context.tensor(arrays.layout(data))
        self._context.allocate(buffer_type)

    def fill(self) -> Upload:
        ggml, owner = self._context.ggml, self._owner
        ggml.ggml_backend_tensor_set(owner, pointer(self._data), 0, ggml.ggml_nbytes(owner))
        return self


class Slot(NamedTuple):
    """A ggml tensor that stands for the host memory of `tensor`, first byte to last."""

    tensor: Tensor
    owner: Handle
    written: bool


def place(device: Device, slots: Sequence[tuple[Slot, int]]) -> list[Handle]:
    """Places each slot, given its host address. Returns the buffers that must stay alive."""
    ggml = device.ggml
    if device.host_memory:
        for slot, start in slots:
            ggml.ggml_backend_tensor_alloc(
                device.host_memory, slot.owner, ffi.cast("void *", start)
            )
        return []
    buffers = []
    for group in _aliases(device, slots):
        first = group[0][1]
        room = ggml.ggml_backend_buft_get_alloc_size
        size = max(start - first + room(device.buffer_type, slot.owner) for slot, start in group)
        buffers.append(buffer := device.allocate(size))
        base = ffi.cast("char *", ggml.ggml_backend_buffer_get_base(buffer))
        for slot, start in group:
            ggml.ggml_backend_tensor_alloc(buffer, slot.owner, base + (start - first))
    return buffers


def _aliases(device: Device, slots: Sequence[tuple[Slot, int]]) -> Iterator[list[tuple[Slot, int]]]:
    """Slots that must share device memory, as they do the host's, for a write to be seen."""
    groups: list[list[tuple[Slot, int]]] = []
    end = 0
    for slot, start in sorted(slots, key=lambda pair: pair[1]):
        if slot.tensor.buffer.kind == "input":  # never written, and elsewhere at the next run
            yield [(slot, start)]
            continue
        if start >= end:
            groups.append([])
        groups[-1].append((slot, start))
        end = max(end, start + device.ggml.ggml_nbytes(slot.owner))
    for group in groups:
        yield from [group] if any(slot.written for slot, _ in group) else ([x] for x in group)

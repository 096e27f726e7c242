"""One node as a ggml graph, bound to the memory of its operands."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from backend import arrays
from backend.arrays import Layout
from backend.devices.ggml import ops  # noqa: F401 (it fills BUILDERS)
from backend.devices.ggml.builder import BUILDERS, Call, Operand
from backend.devices.ggml.context import Context, is_dense, require
from backend.devices.ggml.device import Device
from backend.devices.ggml.library import Handle, ffi
from backend.ops.spec import OPS
from backend.quantized import Array, Data
from backend.tensor import Tensor

_MAX_UPLOADED_SPAN = 1 << 30  # a view goes to the device with its gaps, to keep its strides


def pointer(data: Data) -> Handle:
    return ffi.cast("void *", arrays.address(arrays.raw(data)))


class Upload:
    """An array in a buffer of the device's own."""

    def __init__(self, device: Device, data: Data, buffer_type: Handle) -> None:
        self._context, self._data = Context(device.ggml), data
        self.tensor, self._owner = self._context.tensor(arrays.layout(data))
        self._context.allocate(buffer_type)

    def fill(self) -> "Upload":
        ggml, owner = self._context.ggml, self._owner
        ggml.ggml_backend_tensor_set(owner, pointer(self._data), 0, ggml.ggml_nbytes(owner))
        return self


class _Slot(NamedTuple):
    position: int  # among the sources, with the output last
    owner: Handle


class Graph:
    """`layouts` has one for each source, None where it is absent, and then the output's."""

    def __init__(
        self,
        device: Device,
        node: Tensor,
        layouts: Sequence[Layout | None],
        uploads: Mapping[int, Upload],
    ) -> None:
        require(node.op in BUILDERS, f"ggml has no {node.op}")
        self._device, self._context = device, Context(device.ggml)
        self._slots: list[_Slot] = []
        self._constants: list[tuple[Handle, Array]] = []
        *sources, output = layouts
        assert output

        def operand(position: int, name: str, layout: Layout) -> Operand:
            if position in uploads:
                return Operand(name, *layout, uploads[position].tensor)
            tensor, owner = self._context.tensor(layout)
            fits = is_dense(layout) or device.ggml.ggml_nbytes(owner) <= _MAX_UPLOADED_SPAN
            require(device.host_memory or fits, f"{name} is a view of over 1 GiB to upload")
            self._slots.append(_Slot(position, owner))
            return Operand(name, *layout, tensor)

        def destination() -> Operand:
            return operand(len(sources), "out", output)

        operands = [
            layout and operand(i, name, layout)
            for i, (name, layout) in enumerate(zip(OPS[node.op].sources, sources, strict=True))
        ]
        call = Call(node.op, node.params, self._context, (output,), destination, self._constant)
        built = BUILDERS[node.op](call, *operands)
        assert isinstance(built, tuple)
        result, dtype = built
        if dtype is output.dtype and is_dense(output):
            self._slots.append(_Slot(len(sources), result))
        elif dtype is not None:
            result = self._context.cpy(result, destination().tensor)
        self._graph = self._context.graph(result)

    def _constant(self, array: Array) -> Operand:
        layout = arrays.layout(array)
        tensor, _ = self._context.tensor(layout)
        self._constants.append((tensor, array))
        return Operand("constant", *layout, tensor)

    def is_supported(self) -> bool:
        return self._device.supports(self._graph)

    def bind(self, operands: Sequence[Data | None]) -> None:
        """Gives the tensors memory: the operands' own, if the device can use that."""
        device, ggml = self._device, self._device.ggml
        if device.host_memory:
            for data, owner in self._with_data(operands):
                ggml.ggml_backend_tensor_alloc(device.host_memory, owner, pointer(data))
        # ggml sets up views while it allocates, and only if it has something to allocate.
        self._context.new_tensor_4d(0, 1, 1, 1, 1)
        self._context.allocate(device.buffer_type)
        for tensor, array in self._constants:
            ggml.ggml_backend_tensor_set(tensor, pointer(array), 0, array.nbytes)
        self._constants.clear()

    def _with_data(self, operands: Sequence[Data | None]) -> list[tuple[Data, Handle]]:
        pairs = ((operands[position], owner) for position, owner in self._slots)
        return [(data, owner) for data, owner in pairs if data is not None]

    def run(self, operands: Sequence[Data | None]) -> None:
        device, ggml = self._device, self._device.ggml
        if device.host_memory:
            device.compute(self._graph)
            return
        # The output goes up too: what the kernel leaves unwritten must come back as it was.
        transfers = self._with_data(operands)
        for data, owner in transfers:
            ggml.ggml_backend_tensor_set(owner, pointer(data), 0, ggml.ggml_nbytes(owner))
        device.compute(self._graph)
        output, owner = transfers[-1]
        ggml.ggml_backend_tensor_get(owner, pointer(output), 0, ggml.ggml_nbytes(owner))

"""The backward graph that ggml derives from a forward one. ggml aborts where it has none."""

import numpy as np

from backend import arrays
from backend.arrays import Layout
from backend.devices.ggml import memory
from backend.devices.ggml.context import is_dense, require
from backend.devices.ggml.device import Device
from backend.devices.ggml.graph import Graph
from backend.devices.ggml.library import Handle, declare, ffi, fields
from backend.dtypes import F32
from backend.graph import computed, ordered
from backend.quantized import Array, Data
from backend.tensor import Tensor
from backend.views import span

declare("""
void ggml_set_param(tensor);
void ggml_set_loss(tensor);
void ggml_build_backward_expand(context, handle, tensor *);
tensor ggml_graph_get_grad(handle, tensor);
void ggml_graph_reset(handle);
tensor ggml_sum(context, tensor);
""")


def _locate(x: Tensor) -> tuple[Layout, int]:
    return Layout(x.dtype, x.shape, x.strides), x.buffer.address + x.offset


def _read(x: Tensor) -> Data:
    assert x.buffer.array is not None
    return arrays.view(x.buffer.array, x.offset, x)


class Backward(Graph):
    """The gradient of `sum(output * weights)` by `leaf`, one of the graph's f32 constants."""

    tensors_per_node = 256
    has_gradients = True

    def __init__(self, device: Device, output: Tensor, weights: Array, leaf: Tensor) -> None:
        self._leaf = leaf
        nodes = computed(ordered([output]))
        inner = {y.buffer for node in nodes for y in node.outputs if y.buffer.array is None}
        super().__init__(device, nodes, _locate, inner)
        ggml, context = device.ggml, self.context
        result = self.results[-1]
        require(output.dtype is F32 and is_dense(output), "the output is not dense f32")
        factors = self.constant(weights.reshape(list(fields(result).ne)[::-1])).tensor
        loss = context.sum(context.mul(result, factors))
        ggml.ggml_set_loss(loss)
        ggml.ggml_build_forward_expand(self.handle, loss)
        context.build_backward_expand(self.handle, ffi.NULL)
        slots = [slot for slot in self.slots if slot.tensor.buffer is leaf.buffer]
        self._gradients = [
            (s.tensor, ggml.ggml_graph_get_grad(self.handle, s.owner)) for s in slots
        ]
        require(slots and all(each for _, each in self._gradients), "ggml gives it no gradient")

    def created(self, x: Tensor, owner: Handle) -> None:
        if x.buffer is self._leaf.buffer:
            require(x.strides[-1:] == (F32.size,), "a view's gradient needs contiguous rows")
            self._device.ggml.ggml_set_param(owner)

    def lay_out(self) -> object:
        self.context.allocate(self._device.buffer_type)
        return None

    def gradient(self) -> Array:
        """Runs both passes. The result has the leaf's shape."""
        ggml, leaf = self._device.ggml, self._leaf
        self.bind()
        ggml.ggml_graph_reset(self.handle)
        self.run(_read)
        total = np.zeros(span(leaf)[1] // F32.size, np.float32)
        for x, gradient in self._gradients:
            # A gradient may be a permuted view, so it is read with its own strides.
            stored = np.empty(ggml.ggml_nbytes(gradient), np.uint8)
            ggml.ggml_backend_tensor_get(gradient, memory.pointer(stored), 0, stored.size)
            shape, strides = (
                list(each)[::-1] for each in (fields(gradient).ne, fields(gradient).nb)
            )
            values = np.ndarray(shape, np.float32, stored, 0, strides).ravel()
            total[x.offset // F32.size :][: values.size] += values
        return np.ndarray(leaf.shape, np.float32, total, 0, leaf.strides).copy()

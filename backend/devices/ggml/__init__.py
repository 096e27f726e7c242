"""`ggml:<device>`: any device of a real libggml, as a backend."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from backend import arrays
from backend.arrays import Layout
from backend.device import Frame, Program, Refusal, Run
from backend.devices.ggml import library
from backend.devices.ggml.context import extents, is_dense
from backend.devices.ggml.device import Device
from backend.devices.ggml.graph import Graph, Upload
from backend.errors import InvalidIndex, Unsupported
from backend.quantized import Data
from backend.tensor import Tensor
from backend.views import Extent

_GRAPHS_KEPT = 4  # for each node; results move between a few addresses from run to run
# ggml aborts on a bad index. For each op: the index operand, and the operand and axis it indexes.
_INDEXED = {"GET_ROWS": (1, 0, 1), "SET_ROWS": (1, 2, 1), "MUL_MAT_ID": (2, 0, 2)}


def _layout(op: str, position: int, x: Tensor | Layout, shrink: int = 0) -> Layout:
    shape = tuple(max(n - shrink, 1) if isinstance(n, Extent) else n for n in x.shape)
    if op in ("ADD", "SUB", "MUL", "DIV") and position == 1:  # ggml repeats b by itself
        shape = tuple(n if step else min(n, 1) for n, step in zip(shape, x.strides, strict=True))
    return Layout(x.dtype, shape, x.strides)


def _layouts(node: Tensor, shrink: int = 0) -> list[Layout | None]:
    tensors = enumerate([*node.sources, node])
    return [None if x is None else _layout(node.op, i, x, shrink) for i, x in tensors]


def _check_indices(op: str, operands: Sequence[Any]) -> None:
    position, table, axis = _INDEXED[op]
    index, count = operands[position], extents(operands[table])[axis]
    if index.size and not 0 <= index.min() <= index.max() < count:
        worst = index.min() if index.min() < 0 else index.max()
        raise InvalidIndex(f"an index of {op} is {worst}; it must be 0 to {count - 1}")


class _Step:
    """One node, with a graph for each of the last few places where its operands lay."""

    def __init__(self, device: Device, node: Tensor, uploads: Mapping[int, Upload]) -> None:
        self._device, self._node, self._uploads = device, node, uploads
        self._graphs: dict[object, Graph] = {}

    def __call__(self, operands: Sequence[Any], place: object) -> None:
        if 0 in operands[-1].shape:
            return
        if self._node.op in _INDEXED:
            _check_indices(self._node.op, operands)
        with self._device.turn:
            (self._graphs.get(place) or self._bind(operands, place)).run(operands)

    def _bind(self, operands: Sequence[Data | None], place: object) -> Graph:
        layouts = [
            None if data is None else _layout(self._node.op, i, arrays.layout(data))
            for i, data in enumerate(operands)
        ]
        graph = Graph(self._device, self._node, layouts, self._uploads)
        graph.bind(operands)
        if len(self._graphs) == _GRAPHS_KEPT:
            del self._graphs[next(iter(self._graphs))]
        self._graphs[place] = graph
        return graph


class Ggml:
    def __init__(self, device: Device, repack: bool) -> None:
        self._device, self.name = device, f"ggml:{device.name}"
        self.description = f"{device.description}, ggml {library.text(device.ggml.ggml_version())}"
        self._weight_types = device.weight_buffer_types() if repack else []

    def supports_op(self, node: Tensor) -> bool | Refusal:
        # Short of its bound, an extent may leave gaps in a tensor that was contiguous.
        full, short = _layouts(node), _layouts(node, shrink=1)
        try:
            for layouts in [full] if short == full else [full, short]:
                if not Graph(self._device, node, layouts, {}).is_supported():
                    return Refusal(f"{self._device.name} does not support it")
        except Unsupported as error:
            return Refusal(str(error))
        return True

    def compute(self, node: Tensor, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        _Step(self._device, node, {})([*inputs, *outputs], None)

    def _repacked(self, node: Tensor, weights: Data) -> Upload | None:
        """The weights in the first of the device's own layouts that serves this node."""
        w, x = node.sources[:2]
        assert w and x
        if not is_dense(w) or extents(x)[3] > 1:  # the CPU's repacked kernels assert this
            return None
        for buffer_type in self._weight_types:
            upload = Upload(self._device, weights, buffer_type)
            if Graph(self._device, node, _layouts(node), {0: upload}).is_supported():
                return upload.fill()
        return None

    def _uploads(self, node: Tensor, constants: Mapping[int, Data]) -> dict[int, Upload]:
        device, uploads = self._device, {}
        is_product = node.op in ("MUL_MAT", "MUL_MAT_ID")
        if is_product and 0 in constants and (packed := self._repacked(node, constants[0])):
            uploads[0] = packed
        if not device.host_memory:
            for i, data in constants.items():
                if i not in uploads and _layouts(node)[i] == arrays.layout(data):
                    uploads[i] = Upload(device, data, device.buffer_type).fill()
        return uploads

    def _prepare_node(self, run: Run, node: Tensor) -> Program:
        tensors = {i: x for i, x in enumerate([*node.sources, node]) if x}
        constants = {
            i: run.array([], x)
            for i, x in tensors.items()
            if x.buffer.kind == "constant" and Extent not in map(type, x.shape)
        }
        varying = {i: x for i, x in tensors.items() if i not in constants}
        fixed = [constants.get(i) for i in range(len(node.sources) + 1)]
        with self._device.turn:
            step = _Step(self._device, node, self._uploads(node, constants))
        in_host_memory = bool(self._device.host_memory)

        def program(frame: Frame) -> None:
            operands, place = fixed.copy(), []
            for i, x in varying.items():
                operands[i] = data = run.array(frame, x)
                place.append((data.shape, in_host_memory and arrays.address(arrays.raw(data))))
            step(operands, tuple(place))

        return program

    def prepare(self, run: Run) -> Program:
        programs = [self._prepare_node(run, node) for node in run.nodes]

        def program(frame: Frame) -> None:
            for each in programs:
                each(frame)

        return program


def open_device(
    device: str,
    *,
    threads: int | None = None,
    lib: str | os.PathLike[str] | None = None,
    repack: bool = False,
) -> Ggml:
    """`lib` is libggml's folder. `repack` keeps constant weights in the device's own layout."""
    return Ggml(Device(library.load(lib), device, threads), repack)

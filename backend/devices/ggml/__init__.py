"""`ggml:<device>`: any device of a real libggml, as a backend."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import filterfalse
from typing import Any

from backend.arrays import Layout
from backend.device import Frame, Program, Refusal, Run
from backend.devices.ggml import library
from backend.devices.ggml.builder import BUILDERS, REPEATED
from backend.devices.ggml.context import extents, is_dense, is_fixed
from backend.devices.ggml.device import Device
from backend.devices.ggml.graph import Graph, IndexRange
from backend.devices.ggml.memory import Upload
from backend.devices.ggml.program import Stretch, cut
from backend.errors import Unsupported
from backend.extents import Extent
from backend.graph import operands
from backend.ops.spec import OPS
from backend.quantized import Data
from backend.tensor import Tensor, overlap


class BridgeRefusal(Refusal):
    """The node cannot be put to ggml at all, so the device was never asked."""

    by_bridge = True


def _planned(x: Tensor, shrink: int = 0) -> tuple[Layout, int]:
    """A tensor before it has memory, with each extent that much short of its bound."""
    shape = tuple(max(int(n) - shrink, 1) if isinstance(n, Extent) else n for n in x.shape)
    return Layout(x.dtype, shape, x.strides), 0


def _is_empty(node: Tensor) -> bool:
    """Whether a node has nothing to write."""
    written = node.sources[:1] if OPS[node.op].writes else node.outputs
    return all(y is not None and 0 in y.shape for y in written)


class Ggml:
    def __init__(self, device: Device, repack: bool) -> None:
        self.device, self.name = device, f"ggml:{device.name}"
        self.description = f"{device.description}, ggml {library.text(device.ggml.ggml_version())}"
        self._repacks_all, self._weight_types = repack, device.weight_buffer_types()

    def supports_op(self, node: Tensor) -> bool | Refusal:
        if node.op in BUILDERS and _is_empty(node):  # ggml skips it, if it has the op at all
            known = hasattr(self.device.ggml, f"ggml_{node.op.lower()}")
            return known or BridgeRefusal(f"{node.op} is empty, and this ggml may lack it")
        # Short of its bound, an extent may leave gaps in a tensor that was contiguous.
        try:
            for shrink in (0,) if all(map(is_fixed, operands(node))) else (0, 1):
                if not Graph(self.device, [node], partial(_planned, shrink=shrink)).is_supported():
                    return Refusal(f"{self.device.name} does not support it")
        except Unsupported as error:
            return BridgeRefusal(str(error))
        return True

    def compute(self, node: Tensor, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        data = dict(zip([*node.sources, *node.outputs], [*inputs, *outputs], strict=True))
        Stretch(self.device, [node])(data.__getitem__)

    def _repacked(self, node: Tensor, weights: Data) -> Upload | None:
        """The weights in the first of the device's own layouts that serves this node."""
        w, x = node.sources[:2]
        assert w is not None and x is not None
        if not is_dense(w) or extents(x)[3] > 1:  # the CPU's repacked kernels assert this
            return None
        for buffer_type in self._weight_types:
            upload = Upload(self.device, weights, buffer_type)
            if Graph(self.device, [node], _planned, (), {(node, 0): upload}).is_supported():
                return upload.fill()
        return None

    def _uploads(self, run: Run) -> dict[tuple[Tensor, int], Upload]:
        """Constants go once to a device that has memory, or a layout for weights, of its own."""
        device, uploads = self.device, {}
        written = [y for node in run.nodes for y in node.outputs if y.buffer.array is not None]
        plain: dict[Tensor, Upload] = {}
        for node in filterfalse(_is_empty, run.nodes):
            for position, x in enumerate(node.sources):
                if x is None or x.buffer.kind != "constant" or not is_fixed(x):
                    continue
                if any(overlap(x, y) for y in written):
                    continue
                is_weight = node.op in ("MUL_MAT", "MUL_MAT_ID") and position == 0
                if (
                    is_weight
                    and (self._repacks_all or x.buffer.unpacker)
                    and (packed := self._repacked(node, run.array([], x)))
                ):
                    uploads[node, position] = packed
                elif not device.host_memory and not (node.op in REPEATED and 0 in x.strides):
                    if x not in plain:
                        plain[x] = Upload(device, run.array([], x), device.buffer_type).fill()
                    uploads[node, position] = plain[x]
        return uploads

    def _indices(self, node: Tensor) -> list[IndexRange]:
        return [] if _is_empty(node) else Graph(self.device, [node], _planned).indices

    def prepare(self, run: Run) -> Program:
        device = self.device
        with device.turn():
            uploads = self._uploads(run)
            pieces = list(cut(run.nodes, self._indices))
        stretches, start = [], run.start
        for nodes in pieces:
            part = Run(nodes, run.memory, start, run.lives, run.transients)
            private = {y.buffer for node in nodes for y in node.outputs if part.private(y)}
            stretches.append(Stretch(device, nodes, private, uploads))
            start += len(nodes)

        def program(frame: Frame) -> None:
            for stretch in stretches:
                stretch(partial(run.array, frame))

        return program


def open_device(
    device: str,
    *,
    threads: int | None = None,
    lib: str | os.PathLike[str] | None = None,
    repack: bool = False,
) -> Ggml:
    """`lib` is libggml's folder. `repack` treats all constant weights as it does packed ones: they
    are kept in the device's own layout, where it has one."""
    return Ggml(Device(library.load(lib), device, threads), repack)

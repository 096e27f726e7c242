"""`torch:<device>`: each op in PyTorch's own calls. On the CPU it works on the arrays in place."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from backend.device import Frame, Program, Refusal, Run
from backend.dtypes import BF16, F8, F32, U16, U32, U64
from backend.errors import Unavailable
from backend.quantized import Array
from backend.tensor import Tensor

try:
    import torch

    from backend.devices.torch import ops  # noqa: F401 (it fills FUNCTIONS)
    from backend.devices.torch.common import FUNCTIONS, T
except ImportError as error:
    raise Unavailable(f"torch:<device> needs PyTorch (pip install torch): {error}") from None

warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def _shared(array: Array) -> T:
    if array.dtype == BF16.numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class Torch:
    def __init__(self, device: str, threads: int | None) -> None:
        self.name, self.description = f"torch:{device}", f"PyTorch {torch.__version__}"
        self._device, self._threads = torch.empty(0, device=device).device, threads

    def supports_op(self, node: Tensor) -> bool | Refusal:
        if node.op not in FUNCTIONS:
            return Refusal(f"PyTorch has no {node.op}")
        for x in filter(None, [*node.sources, *node.outputs]):
            if x.dtype.is_block or x.dtype in (F8, U16, U32, U64):
                return Refusal(f"PyTorch does not compute on {x.dtype}")
            if min(x.strides, default=0) < 0:
                return Refusal("PyTorch has no negative strides")
        return True

    def _tensor(self, array: Array | None) -> T:
        return None if array is None else _shared(array).to(self._device)

    def _run(self, node: Tensor, inputs: Sequence[T], outputs: Sequence[Array]) -> None:
        if self._threads and torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)  # process-wide, so another instance may move it
        if not outputs[0].size:
            return
        hosts = [_shared(array) for array in outputs]
        results = FUNCTIONS[node.op](node.params, *(y.to(self._device) for y in hosts), *inputs)
        for host, result in zip(hosts, results if len(hosts) > 1 else [results], strict=True):
            if result.data_ptr() != host.data_ptr():
                host.copy_(result.reshape(host.shape))

    def compute(self, node: Tensor, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._run(node, [self._tensor(array) for array in inputs], outputs)

    def _constants(self, run: Run, node: Tensor) -> dict[int, T]:
        """Constants go to the device once, and weights to the type they are multiplied in."""
        found = {
            i: self._tensor(np.asarray(run.array([], x)))
            for i, x in enumerate(node.sources)
            if x and x.buffer.kind == "constant" and not x.varies
        }
        if node.op in ("MUL_MAT", "MUL_MAT_ID") and node.dtype is F32 and 0 in found:
            found[0] = found[0].float()
        return found

    def prepare(self, run: Run) -> Program:
        steps = [(node, self._constants(run, node)) for node in run.nodes]

        def program(frame: Frame) -> None:
            for node, constants in steps:
                inputs = [
                    constants[i]
                    if i in constants
                    else x and self._tensor(np.asarray(run.array(frame, x)))
                    for i, x in enumerate(node.sources)
                ]
                self._run(node, inputs, [np.asarray(run.array(frame, y)) for y in node.outputs])

        return program


def open_device(device: str, *, threads: int | None = None) -> Torch:
    return Torch(device, threads)

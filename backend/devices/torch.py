"""`torch:<device>`: each op in PyTorch's own calls. On the CPU it works on the arrays in place."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from backend.device import Frame, Program, Refusal, Run
from backend.dtypes import BF16, F32, U16, U32, U64
from backend.errors import Unavailable
from backend.ops.rope import rotation
from backend.ops.soft_max import alibi_slopes
from backend.ops.values import with_rank
from backend.quantized import Array
from backend.tensor import Tensor
from backend.views import Extent

try:
    import torch
    import torch.nn.functional as F
except ImportError as error:
    raise Unavailable(f"torch:<device> needs PyTorch (pip install torch): {error}") from None

warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)

T: TypeAlias = Any  # a torch.Tensor
Params: TypeAlias = Mapping[str, Any]


def _common_type(*tensors: T) -> Any:
    return reduce(torch.promote_types, (each.dtype for each in tensors))


def _repeated(x: T, shape: Sequence[int]) -> T:
    """`x`, repeated by modulo as far as it takes to broadcast to `shape`."""
    x = with_rank(x, len(shape))
    counts = [whole // n if n > 1 else 1 for whole, n in zip(shape, x.shape, strict=True)]
    return x if math.prod(counts) == 1 else x.repeat(counts)


def _grouped(x: T, outer: Sequence[int]) -> T:
    """`x`, repeated by division as far as it takes for its first axes to broadcast to `outer`."""
    for axis, whole in enumerate(outer):
        if 1 < x.shape[axis] < whole:
            x = x.repeat_interleave(whole // x.shape[axis], axis)
    return x


def _bias(p: Params, mask: T, logits: Sequence[int]) -> T:
    """What a mask and ALiBi add to logits of this shape."""
    mask = _repeated(with_rank(mask, 4)[:, :, : logits[2]], logits)
    if mask.dtype == torch.bool:
        return torch.where(mask, 0.0, -math.inf)
    if p["max_bias"]:
        slopes = torch.from_numpy(alibi_slopes(logits[1], p["max_bias"]))
        return mask * slopes.to(mask.device, torch.float32)[:, None, None]
    return mask


def _with_sinks(logits: T, sinks: T) -> T:
    column = sinks[:, None, None].expand(*logits.shape[:-1], 1)
    return torch.cat([logits, column], -1).softmax(-1)[..., :-1]


def _soft_max(p: Params, out: T, x: T, mask: T, sinks: T) -> T:
    x, y = with_rank(x, 4), with_rank(out, 4)
    direct = y if y.is_contiguous() else None
    staging = direct if x.dtype == torch.float32 else None
    if mask is not None:
        x = torch.add(_bias(p, mask, x.shape), x.float(), alpha=p["scale"], out=staging)
    elif p["scale"] != 1:
        x = torch.mul(x.float(), p["scale"], out=staging)
    if sinks is not None:
        return _with_sinks(x.float(), sinks)
    return torch.softmax(x, -1, out=direct if x.dtype == y.dtype else None)


def _attention(p: Params, out: T, q: T, k: T, v: T, mask: T, sinks: T) -> T:
    q, k, v = (_grouped(x.float(), q.shape[:1]) for x in (q, k, v))
    queries, keys = q.shape[2], k.shape[2]
    bias = None if mask is None else _bias(p, mask, (*q.shape[:3], keys)).float()
    fused = sinks is None and not p["logit_softcap"]
    # PyTorch's causal flag aligns the first query with the first key.
    flagged = p["causal"] and fused and bias is None and queries == keys
    if p["causal"] and not flagged and queries > 1:
        future = q.new_full((queries, keys), -math.inf).triu_(keys - queries + 1)
        bias = future if bias is None else bias + future
    if fused:
        return F.scaled_dot_product_attention(
            q, k, v, bias, is_causal=flagged, scale=p["scale"], enable_gqa=True
        ).transpose(1, 2)
    logits = q @ _grouped(k, q.shape[:2]).mT * p["scale"]
    if cap := p["logit_softcap"]:
        logits = torch.tanh(logits / cap) * cap
    if bias is not None:
        logits += bias
    weights = logits.softmax(-1) if sinks is None else _with_sinks(logits, sinks)
    return (weights @ _grouped(v, q.shape[:2])).transpose(1, 2)


def _mul_mat(p: Params, out: T, w: T, x: T) -> T:
    x, out = with_rank(x, 2), with_rank(out, 2)
    if w.dtype == torch.int8 and w.ndim == x.ndim == 2:
        return torch._int_mm(x, w.T)
    # PyTorch multiplies one type, and rounds to it.
    kind = _common_type(w, x, out)
    w = _grouped(with_rank(w, x.ndim).to(kind), x.shape[:-2])
    return torch.matmul(x.to(kind), w.mT, out=out if out.is_contiguous() else None)


def _mul_mat_id(p: Params, out: T, w: T, x: T, ids: T) -> T:
    for expert in ids.unique():
        token, slot = torch.where(ids == expert)
        out[token, slot] = F.linear(x[token, slot % x.shape[1]].float(), w[expert].float())
    return out


def _binary(function: Any) -> Callable[..., T]:
    def compute(p: Params, out: T, a: T, b: T) -> T:
        kind = _common_type(a, b, out)
        return function(a.to(kind), _repeated(b, a.shape), out=out)

    return compute


def _scale(p: Params, out: T, x: T) -> T:
    if p["bias"]:
        return x.float().mul(p["scale"]).add_(p["bias"])
    return torch.mul(x, p["scale"], out=out)


def _rope(p: Params, out: T, x: T, positions: T, factors: T) -> T:
    frequencies, gain = rotation(p, None if factors is None else factors.cpu().numpy())
    angles = positions[:, None, None] * torch.from_numpy(frequencies).to(x.device, torch.float32)
    cos, sin = angles.cos() * gain, angles.sin() * gain
    n = p["n_dims"]
    first, second = np.s_[: n // 2, n // 2 : n] if p["neox"] else np.s_[:n:2, 1:n:2]
    a, b = x[..., first], x[..., second]
    out[..., first], out[..., second] = a * cos - b * sin, a * sin + b * cos
    out[..., n:] = x[..., n:]
    return out


def _row_index(index: T, outer: Sequence[int]) -> tuple[T, ...]:
    """Advanced indices for the rows that `index` names in each matrix of a batch."""
    positions = [
        torch.arange(size, device=index.device).view(-1, *[1] * (len(outer) - axis))
        for axis, size in enumerate(outer)
    ]
    return (*positions, _repeated(index, (*outer, index.shape[-1])))


def _set_rows(p: Params, out: T, rows: T, index: T) -> T:
    return out.index_put_(_row_index(index, out.shape[:-2]), rows.to(out.dtype))


def _get_rows(p: Params, out: T, x: T, index: T) -> T:
    return x[_row_index(index, x.shape[:-2])]


def _gather(p: Params, out: T, x: T, index: T) -> T:
    axis, flat = p["axis"], index.reshape(-1)
    flat = torch.where(flat < 0, flat + x.shape[axis], flat)  # index_select does not wrap
    shape = (*x.shape[:axis], len(flat), *x.shape[axis + 1 :])
    return torch.index_select(x, axis, flat, out=out.view(shape) if out.is_contiguous() else None)


def _scatter_max(p: Params, values: T, argmax: T, src: T, index: T, initial: T) -> tuple[T, T]:
    """PyTorch gives no argmax, so a second scatter finds the first row that holds each maximum."""
    column = (len(src), *[1] * (src.ndim - 1))
    slots = index.long().reshape(column).expand_as(src)
    values = values.zero_() if initial is None else values.copy_(initial)
    values.scatter_reduce_(0, slots, src, "amax", include_self=initial is not None)
    rows = torch.arange(len(src), dtype=argmax.dtype, device=src.device).view(column)
    winners = torch.where((src == values[index]) | src.isnan(), rows, len(src))
    return values, argmax.fill_(len(src)).scatter_reduce_(0, slots, winners, "amin")


def _gelu(x: T) -> T:
    return F.gelu(x, approximate="tanh")


_OPS: dict[str, Callable[..., T]] = {
    "SOFT_MAX": _soft_max,
    "FLASH_ATTN_EXT": _attention,
    "MUL_MAT": _mul_mat,
    "MUL_MAT_ID": _mul_mat_id,
    "ADD": _binary(torch.add),
    "SUB": _binary(torch.sub),
    "MUL": _binary(torch.mul),
    "DIV": _binary(torch.div),
    "SCALE": _scale,
    "CPY": lambda p, out, x: x,
    "SET_ROWS": _set_rows,
    "GET_ROWS": _get_rows,
    "GATHER": _gather,
    "ARGMAX": lambda p, out, x: x.argmax(-1),
    "SCATTER_MAX": _scatter_max,
    "RMS_NORM": lambda p, out, x: F.rms_norm(x, x.shape[-1:], eps=p["eps"]),
    "NORM": lambda p, out, x: F.layer_norm(x, x.shape[-1:], eps=p["eps"]),
    "ROPE": _rope,
    "SILU": lambda p, out, x: F.silu(x),
    "GELU": lambda p, out, x: _gelu(x),
    "SWIGLU": lambda p, out, gate, up: torch.mul(F.silu(gate.float()), up, out=out),
    "GEGLU": lambda p, out, gate, up: torch.mul(_gelu(gate.float()), up, out=out),
}


def _shared(array: Array) -> T:
    if array.dtype == BF16.numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class Torch:
    def __init__(self, device: str, threads: int | None) -> None:
        self.name, self.description = f"torch:{device}", f"PyTorch {torch.__version__}"
        self._device, self._threads = torch.empty(0, device=device).device, threads

    def supports_op(self, node: Tensor) -> bool | Refusal:
        if node.op not in _OPS:
            return Refusal(f"PyTorch has no {node.op}")
        for x in filter(None, [*node.sources, *node.outputs]):
            if x.dtype.is_block or x.dtype in (U16, U32, U64):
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
        results = _OPS[node.op](node.params, *(y.to(self._device) for y in hosts), *inputs)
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
            if x and x.buffer.kind == "constant" and Extent not in map(type, x.shape)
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

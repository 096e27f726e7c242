"""Describes tensors and nodes to C. Everything crosses by name, so no op has code here."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from backend import leaves, views
from backend.device import Refusal
from backend.devices.sim.extension import ffi, lib, text
from backend.dtypes import DType
from backend.ops.spec import OPS
from backend.tensor import MAX_RANK, Param, Tensor

_ONES = (1,) * MAX_RANK


class Profile(Protocol):
    """Makes SIM0 stand in for a chip."""

    @property
    def name(self) -> str: ...

    def lower(self, node: Tensor) -> Refusal | Mapping[str, Any]:
        """Refuses a node, or gives more C operands by name: arrays are sources, else parameters."""


class Lowered(NamedTuple):
    """A C node, and its C tensors, which have no data yet, beside the ones they describe."""

    node: Any
    operands: list[tuple[Any, Tensor]]


@cache
def _type_id(dtype: DType) -> int:
    return int(lib.sim_type_id(dtype.name.encode()))


def describe(x: views.Strided) -> Any:
    rank = len(x.shape)
    sizes = x.shape[::-1] + _ONES[rank:]
    return ffi.new("sim_tensor *", (ffi.NULL, _type_id(x.dtype), 0, rank, sizes, x.strides[::-1]))


def packed_layout(w: views.Strided) -> tuple[Any, int]:
    """The C tensor of `w` once it is packed, and its size in bytes."""
    packed = ffi.new("sim_tensor *")
    return packed, lib.sim_packed_layout(describe(w), packed)


@cache
def _source_slot(op: int, name: str) -> int:
    return int(lib.sim_source_slot(op, name.encode()))


@lru_cache(maxsize=256)
def _template(op: str, params: tuple[tuple[str, Param], ...], spelling: str) -> Any:
    """A C node with its op and parameters set, or a Refusal. `spelling` tells 0.0 from -0.0."""
    node, error = ffi.new("sim_node *"), ffi.new("sim_error *")
    node.op = lib.sim_op_id(op.encode())
    if node.op < 0:
        return Refusal(f"no kernel for {op}")
    for name, value in params:
        values = value if isinstance(value, tuple) else (value,)
        if value is not None and lib.sim_set_param(node, name.encode(), values, len(values), error):
            return Refusal(text(error.message))
    return node


def lower(node: Tensor, profile: Profile | None) -> Lowered | Refusal:
    sources = dict(zip(OPS[node.op].sources, node.sources, strict=True))
    params = dict(node.params)
    additions = {} if profile is None else profile.lower(node)
    if isinstance(additions, Refusal):
        return additions
    for name, value in additions.items():
        if isinstance(value, np.ndarray):
            sources[name] = leaves.leaf("constant", value)
        else:
            params[name] = value

    template = _template(node.op, tuple(params.items()), repr(params))
    if isinstance(template, Refusal):
        return template
    if len(node.outputs) > lib.SIM_MAX_OUTPUTS:
        return Refusal(f"no kernel has {len(node.outputs)} outputs")
    lowered = ffi.new("sim_node *", template[0])
    operands = []
    for name, source in sources.items():
        if source is not None:
            slot = _source_slot(lowered.op, name)
            if slot < 0:
                return Refusal(f"the kernel for {node.op} takes no {name}")
            described = packed_layout(source)[0] if source.buffer.unpacker else describe(source)
            lowered.src[slot] = described
            operands.append((described, source))
    for slot, output in enumerate(node.outputs):
        lowered.dst[slot] = described = describe(output)
        operands.append((described, output))
    return Lowered(lowered, operands)

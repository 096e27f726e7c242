"""The record of an op, and how it becomes a node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from backend import views
from backend.dtypes import DType
from backend.errors import InvalidType, InvalidValue
from backend.extents import Size, holds_size, symbolic
from backend.packed import Packed
from backend.quantized import Array
from backend.tensor import Param, Tensor, overlap, same_view, temporary
from backend.views import Shape

OPS: dict[str, Op] = {}


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    sources: tuple[str, ...]
    # Takes the node and its inputs. Gives each output in float64 or as integers, unrounded.
    reference: Callable[..., Any]
    in_place: tuple[str, ...] = ()  # sources that may be the very same view as the output
    packed: tuple[str, ...] = ()  # sources that may be packed
    # For an op that keeps the rest of its output: from the inputs, an index of what it writes.
    # Its reference takes the output's earlier contents as one more input.
    writes: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        OPS[self.name] = self

    def node(
        self,
        sources: Sequence[Tensor | None],
        dtype: DType,
        shape: Shape,
        out: Tensor | None,
        **params: Param,
    ) -> Tensor:
        return self.nodes(sources, [(dtype, shape)], out, **params)[0]

    def nodes(
        self,
        sources: Sequence[Tensor | None],
        results: Sequence[tuple[DType, Shape]],
        out: Tensor | tuple[Tensor, ...] | None,
        **params: Param,
    ) -> tuple[Tensor, ...]:
        """Makes a node with the given outputs, and returns a tensor for each."""
        targets = () if out is None else out if isinstance(out, tuple) else (out,)
        if out is not None and len(targets) != len(results):
            raise InvalidValue(f"out holds {len(targets)} arrays; {self.name} has {len(results)}")
        if any(overlap(*pair) for pair in combinations(targets, 2)):
            raise InvalidValue("two arrays of out overlap; they must not")
        safe = [
            None if source is None else self._source(name, source, targets)
            for name, source in zip(self.sources, sources, strict=True)
        ]
        if out is None:
            node, *extra = [temporary(self.name, *result) for result in results]
        else:
            node, *extra = map(self._into, targets, results, strict=False)
        node.sources, node.params = tuple(safe), params
        if varying := [name for name, value in params.items() if holds_size(value)]:
            node.formulas = {name: _formula(name, params[name]) for name in varying}
            node.params = params | {name: each.value() for name, each in node.formulas.items()}
        node.targets, node.extra_outputs = targets, tuple(extra)
        return (node, *(y.alias("VIEW", (node,)) for y in extra))

    def _into(self, out: Tensor, result: tuple[DType, Shape]) -> Tensor:
        dtype, shape = result
        if out.dtype is not dtype:
            raise InvalidType(f"out has type {out.dtype}; it must be {dtype}")
        if out.shape != shape:
            raise InvalidValue(f"out has shape {out.shape}; it must be {shape}")
        if out.buffer.read_only:
            raise InvalidValue("out is an input or a constant; use state() for what changes")
        if views.repeats_elements(out):
            raise InvalidValue(f"out has strides {out.strides}; its elements must not overlap")
        return out.alias(self.name)

    def _source(self, name: str, source: Tensor, targets: tuple[Tensor, ...]) -> Tensor:
        """The source, or a copy if writing the output would spoil it."""
        if source.buffer.unpacker and name not in self.packed:
            raise InvalidType(f"{name} is packed; only the weights of a mul_mat may be")
        for target in targets:
            if overlap(source, target):
                if name not in self.in_place or not same_view(source, target):
                    return source.copy()
                return target if source.op == "CONSTANT" else source
        return source


def _formula(name: str, value: Any) -> Size:
    formula = symbolic(value)
    if not isinstance(formula, Size):
        raise InvalidValue(f"{name} is {value}; it must be fixed, and not depend on an extent")
    return formula


def reference(node: Tensor, inputs: Sequence[Any]) -> tuple[Array, ...]:
    """A node's outputs in float64, or as integers, before they are rounded to their types.

    Parameters
    ----------
    node, inputs
        As a backend's `compute` gets them: an array for each of `node.sources`, or None for an
        absent one. They are not checked again. SET_ROWS also takes the output's earlier contents,
        as a last input.
    """
    with np.errstate(all="ignore"):
        unpacked = (x.unpack() if isinstance(x, Packed) else x for x in inputs)
        result = OPS[node.op].reference(node, *unpacked)
    return tuple(map(np.asarray, result if isinstance(result, tuple) else (result,)))

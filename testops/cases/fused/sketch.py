"""Cases of several nodes, which a backend may fuse. Each is written once, as its graph."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

import backend
from backend import Tensor, graph
from backend.extents import with_bounds
from testops.data.inputs import chance, draw, pick, uniform
from testops.spec.layout import Operand, packed, tensor
from testops.spec.params import Int, MalformedCase, Param
from testops.spec.record import PRODUCTS, Case, Record, Work, require
from testops.spec.values import Array, Value

type Fill = Callable[[np.random.Generator, Operand], Value]

# Upstream compares two backends that both round each step. Our reference rounds none.
_NARROW_NMSE = {"f16": 5e-5, "bf16": 5e-3}
PRODUCT_NMSE = 5e-4


def between(low: float, high: float) -> Fill:
    return lambda rng, x: uniform(rng, x.type, x.shape, low, high)


def below(count: int) -> Fill:
    return lambda rng, x: rng.integers(count, size=x.shape, dtype=backend.dtype(x.type).numpy)


def distinct(count: int) -> Fill:
    """Each row has different indices below `count`."""

    def fill(rng: np.random.Generator, x: Operand) -> Array:
        every = np.arange(count, dtype=backend.dtype(x.type).numpy)
        rows = rng.permuted(np.broadcast_to(every, (*x.shape[:-1], count)), axis=-1)
        return rows[..., : x.shape[-1]]

    return fill


class Sketch:
    """What a graph is drawn on. Given no arrays, it only takes note of the operands."""

    def __init__(
        self, leaves: Mapping[str, Tensor] | None = None, out: Mapping[str, Any] | None = None
    ) -> None:
        self._leaves, self._out = leaves, out
        self.inputs: dict[str, Operand] = {}
        self.outputs: dict[str, Operand] = {}
        self.fills: dict[str, Fill] = {}
        self.results: list[Tensor] = []

    def new(self, name: str, type: str, *ne: int, fill: Fill | None = None) -> Tensor:
        """An input with ggml's extents, innermost first."""
        return self.view(name, tensor(type, *ne), fill)

    def view(self, name: str, x: Operand, fill: Fill | None = None) -> Tensor:
        self.inputs[name] = x
        if fill:
            self.fills[name] = fill
        if self._leaves is None:
            return backend.input(name, x.shape, x.type, x.strides)
        return self._leaves[name]

    def keep(self, node: Tensor, name: str = "out", onto: str = "") -> Tensor:
        """Makes a new node write an output, which may be the input `onto`. Read on from the
        tensor that is returned."""
        if self._out is None:
            dense = packed(node.dtype.name, node.shape)
            self.outputs[name] = self.inputs[onto].sharing(onto) if onto else dense
        elif self._out[name] is not None:
            node = _redirected(node, self._target(name))
        self.results.append(node)
        return node

    def cache(self, name: str, table: Operand) -> Tensor:
        """Both an input and an output. Each node that writes to it belongs in `results`."""
        before = self.view(name, table)
        self.outputs[f"new_{name}"] = table.sharing(name)
        # No node may write to an input, so without arrays a copy stands in for it.
        return backend.dup(before) if self._out is None else self._target(f"new_{name}")

    def set_rows(self, name: str, table: Operand, rows: Tensor, index: Tensor) -> Tensor:
        self.results.append(backend.set_rows(self.cache(name, table), rows, index))
        return self.results[-1]

    def intermediates(self) -> list[Tensor]:
        nodes = graph.computed(graph.ordered(self.results))
        return [x for x in nodes if x not in self.results and x.op != "DUP"]

    def _target(self, name: str) -> Tensor:
        assert self._out is not None
        out = self._out[name]
        return out if isinstance(out, Tensor) else backend.state(out)


@with_bounds
def _redirected(result: Tensor, out: Tensor) -> Tensor:
    """The node that gives `result`, or a reshaping of it, made again to write to `out`."""
    node = result
    while not node.is_computed:
        source = node.sources[0]
        assert source is not None
        node = source
    target = out if out.shape == node.shape else out.reshape(node.shape)
    made = backend.OPS[node.op].node(node.sources, node.dtype, node.shape, target, **node.params)
    return made if node is result else made.reshape(result.shape)


class Fused(Record):
    """With `reader=i`, intermediate `i` is read again at the end, so no fusion may drop it."""

    is_fused = True
    patterns: tuple[str, ...] = ("tiny",)  # under which an eps matters
    own: tuple[Param, ...]
    reach = 1.0  # of the uniform pattern, as upstream
    nmse = 1e-7
    # Each has the choices for `cases`. Every intermediate of the first case gets a second reader,
    # and so does each that lies between another pair of ops in a later one.
    variants: Sequence[Mapping[str, Any]] = ({},)

    def __init__(self, name: str = "") -> None:
        self.name = name or self.name
        self.params = (*self.own, Int("reader", 0, later=True))

    @abstractmethod
    def build(self, case: Case, s: Sketch) -> Tensor | None:
        """Draws the graph. A new node that it returns is kept as the output `out`."""

    def validate(self, case: Case) -> None:
        _outline(case)

    def inputs(self, case: Case) -> dict[str, Operand]:
        return dict(_outline(case).inputs)

    def outputs(self, case: Case) -> dict[str, Operand]:
        return dict(_outline(case).outputs)

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        outline = _outline(case)
        return {
            name: outline.fills[name](rng, x)
            if name in outline.fills
            else draw(rng, x, case.pattern, case.value, self.reach)
            for name, x in outline.inputs.items()
        }

    def graph(self, case: Case, x: Mapping[str, Tensor], out: Mapping[str, Any]) -> list[Tensor]:
        return self.drawn(case, Sketch(x, out)).results

    def drawn(self, case: Case, s: Sketch) -> Sketch:
        result = self.build(case, s)
        if result is not None:
            s.keep(result)
        if case.reader:
            between = s.intermediates()
            require(case.reader <= len(between), f"reader is at most {len(between)}")
            s.keep(backend.dup(between[case.reader - 1]), "copy")
        return s

    def work(self, case: Case) -> Work:
        nodes = graph.computed(graph.ordered(_outline(case).results))
        products = [(x, x.sources[0]) for x in nodes if x.op in PRODUCTS]
        flops = sum(2 * x.size * int(w.shape[-1]) for x, w in products if w is not None)
        return Work(flops, "flops") if flops else super().work(case)

    def max_nmse(self, case: Case) -> float:
        types = (x.dtype.name for x in _outline(case).intermediates())
        return max([self.nmse, *(_NARROW_NMSE.get(type, 0) for type in types)])

    @cached_property
    def _grid(self) -> list[Case]:
        return [case for choices in self.variants for case in self.cases(**choices)]

    def grid(self) -> Iterator[Case]:
        return iter(self._grid)

    def edges(self) -> Iterator[Case]:
        seen: set[object] = set()
        for case in self._grid:
            outline = _outline(case)
            nodes = graph.computed(graph.ordered(outline.results))
            for reader, x in enumerate(outline.intermediates(), 1):
                kind = (x.op, *(y.op for y in nodes if _reads(y, x)))
                if case is self._grid[0] or kind not in seen:
                    seen.add(kind)
                    yield case.replace(reader=reader)

    def perf(self) -> Iterator[Case]:
        return iter(())

    def random(self, rng: np.random.Generator) -> Case:
        case = pick(rng, self._grid)
        return case.replace(
            reader=rng.integers(_count(case) + 1),
            pattern="tiny" if chance(rng, 0.2) and self.patterns else "uniform",
        )


def _reads(node: Tensor, x: Tensor) -> bool:
    return any(source is not None and source.buffer is x.buffer for source in node.sources)


def _count(case: Case) -> int:
    return len(_outline(case).intermediates())


@lru_cache(64)
def _outline(case: Case) -> Sketch:
    assert isinstance(case.record, Fused)
    try:
        return case.record.drawn(case, Sketch())
    except backend.InvalidArgument as error:
        raise MalformedCase(str(error)) from None

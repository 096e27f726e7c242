"""One node with its inputs and its reference: all that a bound may be derived from."""

from collections.abc import Iterator, Mapping
from typing import Any

import backend
from testops.data.inputs import plain
from testops.spec.values import Array, Value

# Blocks past this many elements stay blocks for the reference, which reads them in pieces.
_MAX_EXPANDED = 2**24


class _Expanded(Mapping[str, Array]):
    """Dequantizes each value when it is first asked for."""

    def __init__(self, stored: Mapping[str, Value]) -> None:
        self._stored, self._arrays = stored, dict[str, Array]()

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            self._arrays[name] = plain(self._stored[name])
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


class Trial:
    """`stored` has the node's sources by name, less the absent ones. For an op that keeps the rest
    of its output, it also has the earlier contents, as `before`."""

    def __init__(self, node: backend.Tensor, stored: Mapping[str, Value], strict: bool) -> None:
        self.node, self.stored = node, stored
        self.inputs: Mapping[str, Array] = _Expanded(stored)
        self.params: Mapping[str, Any] = node.params
        self.type = node.dtype.name  # of the first output
        # SIM0 and CPU answer to every rule of ours, other backends to the common ones.
        self.strict = strict
        self.expected = self.reference()  # float64 or integer, one for each output

    def type_of(self, name: str) -> str:
        source = self.node.sources[backend.OPS[self.node.op].sources.index(name)]
        assert source is not None
        return source.dtype.name

    def reference(self, **changed: Array) -> tuple[Array, ...]:
        """The outputs, had these inputs been given instead."""
        op = backend.OPS[self.node.op]
        names = op.sources + (("before",) if op.writes else ())
        given = [changed[name] if name in changed else self._readable(name) for name in names]
        return backend.reference(self.node, given)

    def _readable(self, name: str) -> Value | None:
        value = self.stored.get(name)
        if isinstance(value, backend.Quantized) and value.size <= _MAX_EXPANDED:
            return self.inputs[name]
        return value

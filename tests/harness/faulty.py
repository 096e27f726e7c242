"""A backend that computes one op as the reference does, but for one fault."""

from types import SimpleNamespace

import numpy as np

import backend
from testops.data.inputs import plain

FAULTS = {}


class Call:
    """A node's parameters and operands, as attributes. Block types come dequantized."""

    def __init__(self, node, inputs, number):
        self.node, self.number = node, number
        self.stored = dict(zip(backend.OPS[node.op].sources, inputs, strict=True))
        self.operands = {name: x if x is None else plain(x) for name, x in self.stored.items()}
        vars(self).update(node.params, **self.operands)

    def type_of(self, name):
        return backend.dtype(self.stored[name].dtype).name

    def right(self, **changes):
        """The right answer, had these operands or parameters been given."""
        node = self.node
        params = {**node.params, **changes}
        changed = SimpleNamespace(op=node.op, dtype=node.dtype, shape=node.shape, params=params)
        results = backend.reference(changed, [changes.get(n, x) for n, x in self.operands.items()])
        return results if len(results) > 1 else results[0]


class Faulty:
    def __init__(self, op, function, shown_by="", node_op=None):
        self.name, self.op, self.shown_by = function.__name__, op, shown_by
        self.node_op = node_op or op
        self._function, self._calls = function, 0

    def supports_op(self, node):
        return node.op == self.node_op

    def compute(self, node, inputs, outputs):
        self._calls += 1
        call = Call(node, inputs, self._calls)
        with np.errstate(all="ignore"):
            results = self._function(call)
            results = call.right() if results is None else results
            for y, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
                y[...] = result


def fault(op, shown_by, node_op=None):
    """Adds a backend. Its function returns the outputs, or None where the fault plays no part.

    `shown_by` is a regex as for -p, which spares the tests the rest of the default run."""

    def add(function):
        FAULTS[function.__name__] = Faulty(op, function, shown_by, node_op)
        return function

    return add

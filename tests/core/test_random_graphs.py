"""Random programs give the same values as a compiled graph as they do call by call.

GGML_SIM_GRAPHS sets how many are tried."""

import operator
import os
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backend

COUNT = int(os.environ.get("GGML_SIM_GRAPHS", "300"))
ROWS, COLUMNS = 6, 4


class Plain:
    """A backend with only `compute`, which takes some of the ops."""

    name = "PLAIN"

    def __init__(self, ops):
        self.ops = ops

    def supports_op(self, node):
        return node.op in self.ops

    def compute(self, node, inputs, outputs):
        backend.get("CPU").compute(node, inputs, outputs)


class KeepsConstants(Plain):
    """Copies constants once, as a device with memory of its own does."""

    def prepare(self, run):
        sources = [x for node in run.nodes for x in node.sources if x]
        fixed = [x for x in sources if x.buffer.kind == "constant" and not x.varies]
        kept = {x: run.array([], x).copy() for x in fixed}

        def program(frame):
            for node in run.nodes:
                inputs = [x and kept.get(x, run.array(frame, x)) for x in node.sources]
                self.compute(node, inputs, [run.array(frame, node)])

        return program


VIEWS = [
    lambda x, n: x.T,
    lambda x, n: x[::-1],
    lambda x, n: x[:, ::2],
    lambda x, n: x[1:],
    lambda x, n: x[:-1],
    lambda x, n: x[:, 1:3],
    lambda x, n: x[:n],
    lambda x, n: x[: n - 1],
    lambda x, n: x[n - 1][None],
    lambda x, n: x[n - 2 : n],
    lambda x, n: x[-2:],
    lambda x, n: x[-1][None],
    lambda x, n: x[n:],
]
FUNCTIONS = [
    lambda a, b, n, out: backend.add(a, b, out=out),
    lambda a, b, n, out: backend.sub(a, b, out=out),
    lambda a, b, n, out: backend.mul(a, backend.soft_max(b), out=out),
    lambda a, b, n, out: backend.scale(a, 0.5, 1, out=out),
    lambda a, b, n, out: backend.scale(a, 1 / n, n - 3, out=out),
    lambda a, b, n, out: backend.div(a, n, out=out),
    lambda a, b, n, out: backend.soft_max(a, b, scale=n**-0.5, out=out),
    lambda a, b, n, out: backend.cast(a, out=out),
    lambda a, b, n, out: backend.mul(backend.silu(a), 1 / (n + 1), out=out),
    lambda a, b, n, out: backend.mul_mat(backend.soft_max(b), a, out=out),
]


def random_step(rng, values, writable):
    """A function of the values and the extent. What it returns, if anything, is a new value."""
    a = rng.randrange(len(values))
    alike = [i for i, x in enumerate(values) if str(x.shape) == str(values[a].shape)]
    b, out = rng.choice(alike), rng.choice([i for i in alike if writable[i]] or [None])
    view, function, kind = rng.choice(VIEWS), rng.choice(FUNCTIONS), rng.random()
    if kind < 0.3:
        return (lambda v, n: view(v[a], n)), writable[a]
    if kind < 0.5 or out is None:
        return (lambda v, n: function(v[a], v[b], n, None)), True
    if kind < 0.7:
        return (lambda v, n: function(v[a], v[b], n, v[out])), True
    if kind < 0.8:
        update = rng.choice([operator.iadd, operator.isub])
        return (lambda v, n: update(v[out], v[a])), True
    if kind < 0.9:
        return (lambda v, n: operator.setitem(v[out], np.s_[-1:], v[a][:1])), None
    row = 0 if values[out].varies else rng.randrange(values[out].shape[0] or 1)
    return (lambda v, n: backend.set_rows(v[out], v[a][:1], [row])), True


def leaves(memory, given, state=np.asarray, constant=np.asarray):
    """Two inputs, three leaves that overlap in one array, and a state of its own."""
    shared, own = memory
    return [*given, state(shared[:ROWS]), state(shared[2:]), constant(shared[1:-1]), state(own)]


def check(seed):
    """Returns how many runs were compared. The others took more rows than they had."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    memory = [numbers.random((rows, COLUMNS), np.float32) for rows in (ROWS + 2, ROWS)]
    twin = [array.copy() for array in memory]
    n = backend.extent("n", ROWS)
    inputs = backend.input("x", (n, COLUMNS)), backend.input("y", (ROWS, COLUMNS))
    values = leaves(memory, inputs, backend.state, backend.constant)
    writable, steps = [False, False, True, True, False, True], []
    for _ in range(rng.randint(2, 14)):
        step, is_writable = random_step(rng, values, writable)
        try:
            value = step(values, n)
        except backend.InvalidArgument:
            continue
        steps.append((step, is_writable is not None and rng.random() < 0.7))
        if steps[-1][1]:
            values.append(value)
            writable.append(is_writable)

    # With both inputs and both arrays among the outputs, every write is this plan's.
    chosen = [0, 1, rng.choice([2, 3, 4]), 5, *rng.sample(range(len(values)), 2), len(values) - 1]
    ops = rng.sample(["ADD", "SUB", "MUL", "DIV", "SCALE", "CPY", "SOFT_MAX", "SET_ROWS"], 3)
    first = rng.choice([[], [], ["CPU"], [Plain(ops)], [KeepsConstants(ops)]])
    plan = backend.compile([values[i] for i in chosen], [*first, "SIM0", "CPU"])
    compared = 0
    for size in rng.choices(range(1, ROWS + 1), k=3):
        x, y = (numbers.random((rows, COLUMNS), np.float32) for rows in (size, ROWS))
        try:
            results = plan.run(x=x, y=y)
        except backend.InvalidIndex as error:
            if "in this run" not in str(error):  # set_rows found no rows, and stopped at its node
                break
            continue
        expected = leaves(twin, (x, y))
        try:
            for step, kept in steps:
                value = step(expected, size)
                expected += [value] * kept
        except IndexError, backend.InvalidValue:  # likewise, in a step that the plan leaves out
            break
        wanted = [expected[i] for i in chosen]
        for actual, right in zip([*results, *memory], wanted + twin, strict=True):
            largest = max(1, np.abs(right).max(initial=0))
            assert_allclose(actual, right, 0, 1e-3 * largest, err_msg=f"seed {seed}", strict=True)
        for array, copy in zip(memory, twin, strict=True):
            copy[...] = array  # keeps rounding errors from building up
        compared += 1
    return compared


@pytest.mark.parametrize("part", range(4))
def test_a_graph_means_what_its_calls_mean(part):
    seeds = range(part, COUNT, 4)
    assert sum(map(check, seeds)) > 2 * len(seeds)

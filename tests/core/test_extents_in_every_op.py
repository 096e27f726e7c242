"""Whichever size of an op's operands is an extent, the op is right or refuses."""

from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backend
from backend import arrays, building, eager
from backend.ops.values import float64
from testops.cases import RECORDS
from testops.data.inputs import storage
from testops.judging.rig import Rig


def small_calls(record, rng, monkeypatch):
    """The builder, arrays, parameters and outputs of each call in one of the op's small cases."""
    case = min((record.random(rng) for _ in range(8)), key=lambda case: record.work(case).amount)
    rig, calls, build_nodes = Rig(case), [], building._build_nodes
    rig.load(record.values(case, rng))

    def data(x):
        return x and arrays.view(x.buffer.array, x.offset, x).copy()

    def spy(build, tensors, params, out):
        outs = building.several(out)
        if all(x is None or x.buffer.array is not None for x in (*tensors, *outs)):
            calls.append((build, list(map(data, tensors)), params, list(map(data, outs)), out))
        return build_nodes(build, tensors, params, out)

    with monkeypatch.context() as patch:
        patch.setattr(building, "_build_nodes", spy)
        rig.graph(pack=False)
    return calls


def runner(call, size, name):
    """With every axis of the given size cut, at run time, from one that is three times as long."""
    build, operands, params, outs, like = call
    n = backend.extent("n", 3 * max(size, 1))

    def leaf(array, make):
        if array is None:
            return None
        axes = [i for i, length in enumerate(array.shape) if length == size]
        if isinstance(array, backend.Quantized) and array.ndim - 1 in axes:
            raise backend.InvalidValue("a row of blocks has a fixed length")
        longer = np.tile(storage(array), [3 if i in axes else 1 for i in range(array.ndim)])
        if isinstance(array, backend.Quantized):
            longer = backend.Quantized(longer, array.dtype)
        key = tuple(slice(n if i in axes else None) for i in range(array.ndim))
        return make(np.array(longer) if array.ndim == 0 else longer)[key]

    out = building.like_out(like, [leaf(y, backend.state) for y in outs])
    built = eager.call(build, tuple(leaf(x, backend.constant) for x in operands), params, out)
    plan = backend.compile(
        [backend.constant(np.zeros(n.value()))[:n], *building.several(built)], name
    )
    return lambda: plan.run(n=max(size, 0))[1:]


@pytest.mark.parametrize("op", [name for name, each in RECORDS.items() if not each.is_fused])
def test_right_or_refused(op, rng, monkeypatch):
    for call in small_calls(RECORDS[op], rng, monkeypatch):
        sizes = {size for x in (*call[1], *call[3]) if x is not None for size in x.shape}
        for backends in ["CPU"], ["SIM0", "CPU"]:
            expected = runner(call, -1, backends)()
            for size in sizes - {0}:
                run = None
                with suppress(backend.InvalidArgument):
                    run = runner(call, size, backends)
                for actual, right in zip(run() if run else (), expected, strict=False):
                    actual, right = float64(actual), float64(right)
                    slack = 0.02 * np.abs(right[np.isfinite(right)]).max(initial=0)
                    assert_allclose(actual, right, 0, slack, err_msg=f"size {size}", strict=True)

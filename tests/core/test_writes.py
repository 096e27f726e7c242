"""Every write happens, in its own plan, and reaches the caller's object."""

import gc
import mmap
import operator
import weakref

import numpy as np
import pytest

import backend
from backend import compile, constant, scale, set_rows, state

ONE = np.ones(1, np.float32)


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize("name", ["SIM0", "CPU"])
def test_a_write_to_an_intermediate_whose_result_is_unused(name):
    h = scale(backend.input("x", (1,)), 2)
    before = h + 0
    scale(h, 10, out=h)
    assert compile([h + 1, before, h], name).run(x=ONE) == (21, 2, 20)


@pytest.mark.parametrize("wrap", [state, np.asarray])
def test_two_set_rows_of_which_one_is_used(wrap):
    target, x = wrap(array := zeros(2, 1)), backend.input("x", (1, 1))
    set_rows(target, x, [0])
    gc.collect()
    compile(set_rows(target, x * 2, [1])).run(x=[[1]])
    assert array.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("update", "values"),
    [
        (operator.iadd, [10, 12, 14]),
        (operator.isub, [6, 4, 2]),
        (operator.imul, [16, 32, 64]),
        (operator.itruediv, [4, 2, 1]),
        (operator.imatmul, [16, 32, 64]),
    ],
)
def test_augmented_assignment_updates_state(update, values):
    plan = compile(update(state(np.float32([[8]])), [[2.0]]))
    assert [plan.run().item() for _ in values] == values


def test_augmented_assignment_rebinds_inputs_and_constants():
    x, c = backend.input("x", (1,)), constant(ONE)
    x += 1
    c += x
    assert compile(c).run(x=ONE) == 3 and ONE == 1


def test_item_assignment():
    s = state(array := np.zeros(4))
    s[0], s[1:3] = 0.1, [1, 2]
    compile(s).run()
    t = state(counts := zeros(3))
    t[1:] += 1
    assert len(compile(t).placements) == 1
    compile(t).run()
    assert (array.tolist(), counts.tolist()) == ([0.1, 1, 2, 0], [0, 1, 1])


def test_a_write_after_the_read_is_seen_by_the_next_run():
    s = state(zeros(1))
    y = s * 10
    backend.add(s, 1, out=s)
    for plan, values in (compile(y), [0, 10]), (compile(y, "CPU"), [20, 30]):
        assert [plan.run() for _ in values] == values


def test_a_write_that_only_the_caller_reads():
    x, log = backend.input("x", (1,)), zeros(1)
    scale(x, 5, out=log)
    assert (compile(x + 1).run(x=ONE), log) == (2, 5)


def test_leaves_over_the_same_memory_see_each_other():
    array = np.ones(4, np.float32)
    first, second = state(array[:3]), constant(array[2:])
    scale(first, 5, out=first)
    assert compile(second + 1).run().tolist() == [6, 2]


@pytest.mark.parametrize("collect", [gc.collect, int])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_write_of_which_the_program_keeps_no_tensor(library, collect):
    module = pytest.importorskip(library)
    array, n = module.zeros(2, dtype=module.float32), backend.extent("n", 8)
    scale(constant(ONE), 5, out=array[:1])
    backend.div(ONE, n, out=array[1:])
    collect()
    assert compile(constant(array) * n).run(n=2).tolist() == [10, 1]


def test_a_write_that_shares_any_leaf_with_the_plan():
    a, b, c = (constant(ONE * i) for i in (1, 2, 3))
    x, logs = backend.input("x", (1,)), [zeros(1), zeros(1)]
    scale((a + b) * c, 1, out=logs[0])
    h = a * 2
    h += x
    scale(h, 1, out=logs[1])
    compile(b + x).run(x=ONE)
    assert logs == [9, 3]


@pytest.mark.parametrize("order", [1, -1])
def test_leaves_from_before_and_after_a_compile_see_each_other(order):
    old = state(array := zeros(1))
    compile(scale(old, 0, out=old))
    writer, reader = [old, state(array)][::order]
    writer += 5
    assert compile(reader * 2).run() == 10


def test_a_new_leaf_leaves_an_earlier_plan_its_writes():
    s = state(array := zeros(1))
    s[:] = s + 1
    step = compile(s * 2)
    assert (step.run(), compile(state(array) * 3).run(), array) == (2, 3, 1)


@pytest.mark.parametrize("together", [False, True])
def test_plans_that_share_state_stay_independent(together):
    cache = state(zeros(4, 1))

    def graph(count):
        rows = backend.input("rows", (count, 1))
        at = backend.input("at", (count,), "i32")
        set_rows(cache, rows, at)
        return backend.get_rows(cache, at) + rows

    graphs = map(graph, (3, 1))
    prompt, token = map(compile, list(graphs) if together else graphs)
    prompt.run(rows=[[1], [2], [3]], at=[0, 1, 2])
    assert token.run(rows=[[4]], at=[3]) == 8
    assert compile(cache + 0).run().ravel().tolist() == [1, 2, 3, 4]


def test_a_reset_and_a_step():
    s = state(total := zeros(1))
    reset = compile(scale(s, 0, out=s))
    step = compile(backend.add(s, backend.input("x", (1,)), out=s))
    peek = compile(s * 2)
    assert [step.run(x=ONE).item() for _ in range(2)] == [1, 2] and peek.run() == 4
    reset.run()
    assert total == 0


@pytest.mark.parametrize("order", [1, -1])
def test_compile_refuses_where_it_cannot_tell(order):
    s = state(zeros(1))
    writes = [scale(s, 0, out=s), backend.add(s, backend.input("x", (1,)), out=s)][::order]
    compile(writes[0])
    with pytest.raises(ValueError, match="cannot tell"):
        compile(writes[1])


@pytest.mark.parametrize("one_leaf", [False, True])
@pytest.mark.parametrize("uses_result", [False, True])
def test_graphs_on_a_lasting_array_do_not_pile_up(one_leaf, uses_result):
    lasting, x, weights = state(array := zeros(1)), backend.input("x", (1,)), []
    for _ in range(20):
        s, weight = lasting if one_leaf else state(array), ONE.copy()
        written = backend.add(s, x * weight, out=s)
        compile((written if uses_result else s) * x).run(x=ONE)
        weights.append(weakref.ref(weight))
    gc.collect()
    assert array == 20
    assert not any(weight() is not None for weight in weights[1:-1])


def test_a_graph_that_is_never_compiled_holds_nothing():
    array = zeros(1)
    scale(state(array), 2, out=array)
    held = weakref.ref(array)
    del array
    gc.collect()
    assert held() is None


def mapped(folder):
    return np.memmap(folder / "state", np.float32, "w+", shape=(2,))


def over_a_mapping(folder):
    return np.frombuffer(mmap.mmap(-1, 8), np.float32)


def recycled(folder):
    return scale(zeros(1 << 18), 1)


def torch_tensor(folder):
    return pytest.importorskip("torch").zeros(2)


@pytest.mark.parametrize("make", [mapped, over_a_mapping, recycled, torch_tensor])
def test_an_uncompiled_write_lasts_as_long_as_its_memory_can_be_reached(make, tmp_path):
    array, weight = make(tmp_path), ONE.copy()
    scale(constant(weight), 5, out=array[:1])
    held, array = weakref.ref(weight), array[:2]
    del weight
    gc.collect()
    assert held() is not None
    del array
    gc.collect()
    assert held() is None


def test_an_uncompiled_write_outlives_the_wrapper_that_it_was_made_through():
    torch = pytest.importorskip("torch")
    array, mapping, tensor = zeros(1), memoryview(mmap.mmap(-1, 4)), torch.zeros(1)
    for wrap in lambda: torch.from_numpy(array), lambda: np.frombuffer(mapping, "f4"), tensor.numpy:
        scale(constant(ONE), 5, out=wrap())
        gc.collect()
        assert compile(constant(wrap()) * 2).run() == 10


class Copies:
    def __array__(self, dtype=None, copy=None):
        return zeros(1)


class Caches:
    cached = zeros(1)

    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("a copy cannot be avoided")
        return self.cached


class Lends:
    def __init__(self):
        self.array = zeros(1)

    def __array__(self):
        return self.array


def test_an_object_is_written_or_refused():
    for write in state, lambda out: scale(ONE, 5, out=out):
        for out in Copies(), Caches(), range(1):
            with pytest.raises(backend.InvalidType, match="only by copying"):
                write(out)
    assert scale(ONE, 5, out=Lends()).array == 5


def test_autograd_is_never_fooled():
    torch = pytest.importorskip("torch")
    with pytest.raises(backend.InvalidType, match="only by copying"):
        scale(ONE, 5, out=torch.ones(1, dtype=torch.cfloat).conj().imag)
    w, saved = torch.ones(1, requires_grad=True), torch.ones(1)
    with pytest.raises(backend.InvalidValue, match="requires a gradient"):
        scale(ONE, 5, out=w)
    plan = compile(scale(constant(ONE), 5, out=saved))
    for write in plan.run, lambda: scale(ONE, 5, out=saved):
        loss = (w * saved).sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.no_grad():
        assert scale(w, 3, out=w) == 3


def test_no_backend_may_keep_an_array_that_another_plan_writes():
    array = zeros(1)
    compile(scale(backend.input("x", (1,)), 2, out=array))
    (reader,) = compile(backend.silu(constant(array))).placements
    assert reader.node.sources[0].buffer.kind == "state"


def test_blocks_over_a_copy_are_not_written():
    class CopiesBytes:
        def __array__(self, dtype=None, copy=None):
            return np.zeros((1, 34), np.uint8)

    with pytest.raises(backend.InvalidValue, match="read-only"):
        backend.cast(zeros(1, 32), out=backend.Quantized(CopiesBytes(), "q8_0"))

"""Placement, memory, state and extents."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import backend
from backend.buffer import Buffer
from backend.memory import plan_arena

ONES = np.ones((4, 16), np.float32)


class OnlyScale:
    name = "ONLY"

    def supports_op(self, node):
        return node.op == "SCALE" or backend.Refusal("only SCALE")

    def compute(self, node, inputs, outputs):
        outputs[0][...] = inputs[0] * node.params["scale"]


class Recorder(OnlyScale):
    def __init__(self):
        self.runs = []

    def prepare(self, run):
        self.runs.append([(run.private(n), run.transient(i)) for i, n in enumerate(run.nodes)])

        def program(frame):
            for node in run.nodes:
                self.compute(node, [run.array(frame, node.sources[0])], [run.array(frame, node)])

        return program


def chain(x, length):
    for _ in range(length):
        x = x + ONES
    return x


def test_each_node_goes_to_the_first_backend_that_takes_it():
    y = backend.soft_max(backend.scale(backend.input("x", (4, 16)), 2))
    plan = backend.compile(y, [OnlyScale, "SIM0", "CPU"])
    assert plan.explain().splitlines()[:2] == [
        "0: SCALE f32[4, 16] on ONLY",
        "1: SOFT_MAX f32[4, 16] on SIM0 (refused by ONLY: only SCALE)",
    ]
    assert_allclose(plan.run(x=ONES), ONES / 16, 1e-6)
    with pytest.raises(backend.Unsupported, match="SOFT_MAX.*ONLY: only SCALE"):
        backend.compile(y, [OnlyScale])


def test_a_type_that_sim0_lacks_falls_back():
    plan = backend.compile(backend.input("x", (2,), "f64").astype("f16"))
    assert "on CPU (refused by SIM0: " in plan.explain()
    assert_array_equal(plan.run(x=np.ones(2)), [1, 1])


def test_prepare_gets_whole_runs_once():
    first = backend.scale(backend.scale(backend.input("x", (4, 16)), 2), 3)
    recorder = Recorder()
    plan = backend.compile(backend.scale(first + first, 5), [recorder, "SIM0"])
    for _ in range(2):
        assert_array_equal(plan.run(x=ONES), ONES * 60)
    assert recorder.runs == [[(True, True), (False, False)], [(False, False)]]


def test_a_run_of_sim0_nodes_is_one_c_call(monkeypatch):
    from backend.devices.sim import program

    calls, real = [], program._run_program
    monkeypatch.setattr(program, "_run_program", lambda *given: calls.append(0) or real(*given))
    assert_array_equal(backend.compile(chain(backend.constant(ONES), 9)).run(), ONES * 10)
    assert len(calls) == 1


def test_the_arena_does_not_grow_with_a_chain():
    sizes = [
        backend.compile(chain(backend.constant(ONES), n), "CPU").workspace_size for n in (5, 50)
    ]
    assert sizes[0] == sizes[1] < 4 * ONES.nbytes


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 12), st.integers(0, 6)), max_size=25))
def test_live_buffers_never_share_memory(requests):
    lives = {Buffer("temporary", size): (first, first + span) for size, first, span in requests}
    offsets, total = plan_arena(lives)
    assert all(offsets[b] % 64 == 0 and offsets[b] + b.size <= total for b in lives)
    for a, b in itertools.combinations(lives, 2):
        if max(lives[a][0], lives[b][0]) <= min(lives[a][1], lives[b][1]):
            assert max(offsets[a], offsets[b]) >= min(offsets[a] + a.size, offsets[b] + b.size)


def test_the_callers_workspace_is_used_at_any_alignment():
    plan = backend.compile(chain(backend.input("x", (4, 16)), 4))
    for shift in 0, 1, 17:
        memory = np.full(plan.workspace_size + 100, 0xAB, np.uint8)
        end = shift + plan.workspace_size
        assert_array_equal(plan.run(x=ONES, workspace=memory[shift:end]), ONES * 5)
        assert (memory[shift:end] != 0xAB).any()
        assert (np.delete(memory, np.s_[shift:end]) == 0xAB).all()
    assert_array_equal(plan.run(x=ONES, workspace=bytearray(plan.workspace_size)), ONES * 5)
    floats = np.zeros(plan.workspace_size, np.float32)
    for bad in bytes(9999), memory[:10], memory.repeat(2)[::2], floats:
        with pytest.raises(backend.InvalidArgument, match="workspace"):
            plan.run(x=floats[:64].reshape(4, 16), workspace=bad)


def test_several_outputs_are_new_at_each_run():
    middle = backend.input("x", (4, 16)) + 1
    plan = backend.compile([middle * 2, middle, middle[1]])
    first, second = plan.run(x=ONES), plan.run(x=ONES * 2)
    assert [(y.shape, y.flat[0]) for y in first] == [((4, 16), 4), ((4, 16), 2), ((16,), 2)]
    assert [y.flat[0] for y in second] == [6, 3, 3]


@pytest.mark.parametrize("name", ["SIM0", "CPU"])
def test_state_is_updated_in_the_order_written(name):
    array = np.ones(4, np.float32)
    total = backend.state(array)
    before = total * 10
    updated = backend.add(total, backend.input("x", (4,)), out=total)
    plan = backend.compile([updated * 100, before], name)
    assert [y[0] for y in plan.run(x=np.ones(4, np.float32))] == [200, 10]
    array[:] = [1, 2, 3, 4]
    plan.run(x=array[::-1])
    assert array.tolist() == [5, 5, 5, 5]


@pytest.mark.parametrize("name", ["SIM0", "CPU"])
def test_a_cache_grows_without_recompiling(name, rng):
    count, keys = backend.extent("count", 5), backend.extent("keys", 12)
    x = backend.input("x", (1, 2, count, 16))
    cache = np.full((1, 2, 12, 16), np.nan, np.float32)
    seen = backend.set_rows(cache, x, backend.input("at", (count,), "i64"))[:, :, :keys]
    plan = backend.compile(backend.flash_attn_ext(x, seen, seen, causal=True), name)
    data = rng.random((1, 2, 12, 16), np.float32)
    pieces = [
        plan.run(x=data[:, :, start:stop], at=np.arange(start, stop), keys=stop)
        for start, stop in itertools.pairwise([0, 5, 6, 6, 9, 12])
    ]
    whole = backend.flash_attn_ext(data, data, data, causal=True)
    assert_allclose(np.concatenate(pieces, axis=1), whole, 1e-5)


def test_an_output_that_overlaps_its_source_in_a_graph():
    array = np.arange(200, dtype=np.float32)
    state = backend.state(array)
    backend.compile(backend.scale(state[:-1], 2, out=state[1:])).run()
    assert_array_equal(array[1:], np.arange(199) * 2)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"x": None}, backend.MissingArgument, "input x"),
        ({"z": 1}, ValueError, "no input z"),
        ({"x": ONES.astype(np.float16)}, TypeError, "x has type f16"),
        ({"x": ONES[:, :8]}, ValueError, r"x has shape \(4, 8\)"),
        ({"x": ONES[0]}, ValueError, "x has shape"),
        ({"x": np.ones((5, 16), np.float32)}, ValueError, "makes n 5; it must be 0 to 4"),
        ({"n": 3}, ValueError, "already 3"),
        ({"m": -1}, ValueError, "makes m -1"),
        ({"m": 1.5}, TypeError, "m is 1.5"),
    ],
)
def test_bad_inputs_are_named_before_anything_is_written(arguments, error, words):
    n, m = backend.extent("n", 4), backend.extent("m", 4)
    out = np.zeros((4, 16), np.float32)
    written = backend.cast(backend.input("x", (n, 16)), out=backend.state(out)[:n])
    plan = backend.compile([written, backend.constant(ONES)[:m]])
    with pytest.raises(error, match=words):
        plan.run(**{"x": ONES, "m": 1, **arguments})
    assert not out.any()


def test_names_and_targets_are_checked():
    x = backend.input("x", (2,))
    with pytest.raises(ValueError, match="named x"):
        backend.compile(x + backend.input("x", (2,)))
    with pytest.raises(ValueError, match="use state"):
        backend.silu(x, out=x)
    with pytest.raises(TypeError, match="graph tensors"):
        backend.compile(ONES)


def test_eight_threads_share_a_plan():
    n = backend.extent("n", 64)
    plan = backend.compile(backend.input("x", (n, 512)) * 2 + 1 + 1)

    def work(seed):
        x = np.full((seed * 8 + 1, 512), seed, np.float32)
        return all(np.array_equal(plan.run(x=x), x * 2 + 2) for _ in range(50))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_threads_take_turns_at_state():
    total = np.zeros(20_000, np.float32)
    plan = backend.compile(backend.cast(backend.constant(1.0) + backend.state(total), out=total))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: plan.run(), range(200)))
    assert (total == 200).all()


def test_a_graph_of_100_000_nodes():
    x = backend.input("x", (2,))
    for _ in range(100_000):
        x = backend.scale(x, 1, 1)
    assert backend.compile(x, "SIM0").run(x=[0.0, 1.0]).tolist() == [100_000, 100_001]

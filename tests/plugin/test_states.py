"""A recurrent layer as llama.cpp builds it, whose states the plugin leaves in their cache."""

import numpy as np
import pytest
from test_ggml_calls import F32, I32, SUCCESS, Host

SIZE, HEADS, SLOTS = 44, 3, 4
CHANNELS, STATE = SIZE * HEADS, SIZE * SIZE * HEADS


def run_layer(ggml, stream, op, taps, tokens, ids):
    """Gives the layer's output and both caches. The sequences end in the slots from 1 on."""
    rng, context, sequences, contents = np.random.default_rng(0), ggml.context, len(ids), []

    def new(*ne, values=None, type=F32):
        if values is None:
            values = rng.uniform(-0.3, 0.3, ne[::-1]).astype(np.float32)
        tensor = ggml.new_tensor_4d(context, type, *(*ne, 1, 1, 1)[:4])
        ggml.set_input(tensor)
        contents.append((tensor, values))
        return tensor

    def store(new_state, cache, size):
        cells = ggml.view_2d(context, cache, size, sequences, 4 * size, 4 * size)
        ggml.build_forward_expand(graph, ggml.cpy(context, new_state, cells))

    graph, kept = ggml.new_graph(context), (taps - 1) * CHANNELS
    histories, states = new(kept, SLOTS), new(STATE, SLOTS)
    rows = new(sequences, values=np.int32(ids), type=I32)
    history = ggml.get_rows(context, histories, rows)
    history = ggml.reshape_3d(context, history, taps - 1, CHANNELS, sequences)
    inputs = ggml.neg(context, new(CHANNELS, tokens, sequences))
    joined = ggml.concat(context, history, ggml.transpose(context, inputs), 0)
    line = 4 * (taps - 1 + tokens)
    shape = (taps - 1, CHANNELS, sequences, line, line * CHANNELS, 4 * tokens)
    store(ggml.view_3d(context, joined, *shape), histories, kept)
    x = ggml.ssm_conv(context, joined, new(taps, CHANNELS))
    x = ggml.silu(context, ggml.add(context, x, new(CHANNELS)) if op == "scan" else x)
    x = ggml.reshape_4d(context, x, SIZE, HEADS, tokens, sequences)
    q, k = (new(SIZE, HEADS, tokens, sequences) for _ in "qk")
    if op == "scan":
        state = ggml.reshape_4d(context, states, SIZE, SIZE, HEADS, SLOTS)
        dt = new(HEADS, tokens, sequences)
        result = ggml.ssm_scan(context, state, x, dt, new(1, HEADS), k, q, rows, 1)
        ggml.build_forward_expand(graph, result)
        # Of this gather llama.cpp moves the idle sequences' states, and there are none.
        gathered = ggml.get_rows(context, states, rows)
        idle = (ggml.view_2d(context, each, STATE, 0, 4 * STATE, 0) for each in (gathered, states))
        ggml.build_forward_expand(graph, ggml.cpy(context, *idle))
    else:
        state = ggml.get_rows(context, states, rows)
        ggml.build_forward_expand(graph, state)
        state = ggml.reshape_4d(context, state, SIZE, SIZE, HEADS, sequences)
        gate, beta = (new(1, HEADS, tokens, sequences) for _ in "gb")
        result = ggml.gated_delta_net(context, q, k, x, gate, beta, state, 1)
    outputs = CHANNELS * tokens * sequences
    store(ggml.view_1d(context, result, STATE * sequences, 4 * outputs), states, STATE)
    y = ggml.neg(context, ggml.view_1d(context, result, outputs, 0))
    ggml.build_forward_expand(graph, y)

    for tensor in y, histories, states, rows:
        ggml.set_output(tensor)
    allocator = ggml.gallocr_new(ggml.plain)
    assert ggml.gallocr_alloc_graph(allocator, graph) & 0xFF
    for tensor, values in contents:
        ggml.backend_tensor_set(tensor, values.ctypes.data, 0, values.nbytes)
    assert ggml.backend_graph_compute(stream, graph) & 0xFFFFFFFF == SUCCESS
    results = [ggml.memory(tensor).view(np.float32) for tensor in (y, histories, states)]
    ggml.gallocr_free(allocator)
    return results


@pytest.mark.parametrize("ids", [[1], [3], [1, 2, 3], [2, 1], [1, 1, 2]], ids=str)
@pytest.mark.parametrize(("taps", "tokens"), [(4, 1), (3, 2), (2, 9), (4, 21), (5, 3)])
@pytest.mark.parametrize("op", ["delta_net", "scan"])
def test_sequences_may_stay_move_swap_and_fork(plugin, op, taps, tokens, ids):
    ggml = Host()
    cpu = ggml.backend_dev_init(ggml.backend_dev_by_name(b"CPU"), None)
    ours, theirs = (run_layer(ggml, each, op, taps, tokens, ids) for each in (ggml.stream, cpu))
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)

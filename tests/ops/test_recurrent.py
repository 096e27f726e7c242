"""The recurrent family: references against PyTorch and closed forms, and the rules of its calls."""

import numpy as np
import pytest

import backend
from testops import check
from testops.cases import RECORDS

torch = pytest.importorskip("torch")
F = torch.nn.functional

SEQS, TOKENS, HEADS, SIZE = 2, 7, 4, 5
ROWS, STATE = (SEQS, TOKENS, HEADS, SIZE), (SEQS, HEADS, SIZE, SIZE)


@pytest.fixture(params=["CPU", "SIM0"])
def device(request):
    with backend.using(request.param):
        yield


@pytest.fixture
def draw():
    rng = np.random.default_rng(0)
    return lambda *shape, low=-1, high=1: rng.uniform(low, high, shape).astype(np.float32)


def close(actual, expected):
    np.testing.assert_allclose(actual, np.asarray(expected), rtol=2e-5, atol=2e-5)


def attention(q, k, v, log_decay, state, lag=0):
    """The quadratic form of S = decay * S + outer(k, v), read `lag` tokens late: no recurrence."""
    total = np.cumsum(log_decay, axis=1, dtype=float)
    read = total - lag * log_decay
    weights = np.exp(read[:, :, None] - total[:, None]) * np.tri(TOKENS, k=-lag)[..., None, None]
    y = np.einsum("bthi,btshi,bshi,bshj->bthj", q, weights, k, v)
    y += np.einsum("bthi,bhij->bthj", q * np.exp(read), state)
    last = np.einsum("bshi,bshj->bhij", k * np.exp(total[:, -1:] - total), v)
    return y, last + np.exp(total[:, -1])[..., None] * state


def test_gated_linear_attn_is_masked_attention(device, draw):
    k, v, q, g, state = draw(*ROWS), draw(*ROWS), draw(*ROWS), draw(*ROWS, low=0.5), draw(*STATE)
    expected = attention(q / SIZE**0.5, k, v, np.log(g), state)
    for pair in zip(backend.gated_linear_attn(k, v, q, g, state), expected, strict=True):
        close(*pair)


def test_wkv6_reads_the_earlier_state_and_a_bonus(device, draw):
    k, v, r, w, state = draw(*ROWS), draw(*ROWS), draw(*ROWS), draw(*ROWS, low=0.5), draw(*STATE)
    first = draw(HEADS, SIZE)
    y, last = backend.rwkv_wkv6(k, v, r, first, w, state)
    expected, expected_last = attention(r, k, v, np.log(w), state, lag=1)
    close(y, expected + (r * first * k).sum(-1, keepdims=True) * v)
    close(last, expected_last)


@pytest.mark.parametrize("rates", [1, 6])
def test_ssm_scan_is_masked_attention(device, draw, rates):
    x, dt, A = draw(*ROWS), draw(*ROWS[:3]), draw(HEADS, rates, high=0)
    B, C, state = draw(SEQS, TOKENS, 2, 6), draw(SEQS, TOKENS, 2, 6), draw(3, HEADS, SIZE, 6)
    y, last = backend.ssm_scan(state, x, dt, A, B, C, np.int32([2, 0]))
    step = F.softplus(torch.from_numpy(dt)).numpy()[..., None]
    groups, start = [0, 0, 1, 1], state[[2, 0]].swapaxes(2, 3)
    log_decay = np.broadcast_to(step * A, (*ROWS[:3], 6))
    expected, expected_last = attention(
        C[:, :, groups], B[:, :, groups], step * x, log_decay, start
    )
    close(y, expected)
    close(last.swapaxes(2, 3), expected_last)


def delta_inputs(draw, gates=1):
    q, k = draw(SEQS, TOKENS, 2, SIZE) / 2, draw(SEQS, TOKENS, 2, SIZE) / 2
    return (
        q,
        k,
        draw(*ROWS),
        draw(*ROWS[:3], gates, high=0),
        draw(*ROWS[:3], 1, low=0),
        draw(*STATE),
    )


@pytest.mark.parametrize("gates", [1, SIZE])
def test_delta_net_is_a_triangular_system(device, draw, gates):
    """The chunked form: solve for what each token writes, then attend to that."""
    q, k, v, g, beta, state = delta_inputs(draw, gates)
    y, last = backend.gated_delta_net(q, k, v, g, beta, state)
    q, k, start = q[:, :, [0, 1, 0, 1]], k[:, :, [0, 1, 0, 1]], state.swapaxes(2, 3)
    g = np.broadcast_to(g, ROWS)
    decay = np.exp(np.cumsum(g, axis=1, dtype=float))
    system = np.eye(TOKENS) + np.tril(np.einsum("bthi,bshi->bhts", beta * k * decay, k / decay), -1)
    wanted = beta * (v - np.einsum("bthi,bhij->bthj", k * decay, start))
    written = np.linalg.solve(system, wanted.swapaxes(1, 2)).swapaxes(1, 2)
    expected, expected_last = attention(q / SIZE**0.5, k, written, g, start)
    close(y, expected)
    close(last.swapaxes(2, 3), expected_last)


def test_wkv7_is_a_product_of_matrices(device, draw):
    r, w, k, v, a, b = (draw(*ROWS) for _ in range(6))
    state = draw(*STATE)
    y, last = backend.rwkv_wkv7(r, w, k, v, a, b, state)
    r, w, k, v, a, b, state = (torch.from_numpy(x).double() for x in (r, w, k, v, a, b, state))
    transitions = torch.diag_embed(w) + a[..., :, None] * b[..., None, :]
    for t in range(TOKENS):
        state = state @ transitions[:, t] + v[:, t, :, :, None] * k[:, t, :, None]
        close(y[:, t], torch.einsum("bhji,bhi->bhj", state, r[:, t]))
    close(last, state)


@pytest.mark.parametrize("count", [3, 9])
def test_snapshots_are_the_states_of_shorter_runs(device, draw, count):
    *terms, state = delta_inputs(draw)
    states = backend.gated_delta_net(*terms, state, snapshots=count)[1].reshape(-1, *STATE)
    assert len(states) == min(count, TOKENS)
    for back, snapshot in enumerate(states):
        close(snapshot, backend.gated_delta_net(*(x[:, : TOKENS - back] for x in terms), state)[1])


def test_a_plan_carries_its_state_over_runs_of_any_length(draw):
    *terms, start = delta_inputs(draw)
    expected, expected_last = backend.gated_delta_net(*terms, start)
    n, state, y = (
        backend.extent("n", 5),
        backend.state(start),
        np.zeros((SEQS, 5, HEADS, SIZE), "f4"),
    )
    names = ("q", "k", "v", "g", "beta")
    inputs = [
        backend.input(name, (SEQS, n, *x.shape[2:])) for name, x in zip(names, terms, strict=True)
    ]
    plan = backend.compile(
        backend.gated_delta_net(*inputs, state, out=(backend.state(y)[:, :n], state))
    )
    for part in (slice(5), slice(5, 6), slice(6, 7)):
        plan.run(**{name: x[:, part] for name, x in zip(names, terms, strict=True)})
        close(y[:, : expected[:, part].shape[1]], expected[:, part])
    close(start, expected_last)


def test_sequences_may_swap_their_states_in_place(draw):
    state, keys = draw(*STATE), draw(SEQS, TOKENS, 1, SIZE)
    terms = draw(*ROWS), draw(*ROWS[:3]), draw(HEADS, 1, high=0), keys, keys, np.int32([1, 0])
    _, expected = backend.ssm_scan(state, *terms)
    backend.ssm_scan(state, *terms, out=(np.empty(ROWS, "f4"), state))
    np.testing.assert_array_equal(state, expected)


def test_a_long_weak_decay_does_not_drift():
    tokens, gate = 20000, np.float32(-1e-4)
    zeros, g = np.zeros((1, tokens, 1, 1), "f4"), np.full((1, tokens, 1, 1), gate)
    _, last = backend.gated_delta_net(zeros, zeros, zeros, g, zeros, np.ones((1, 1, 1, 1), "f4"))
    np.testing.assert_allclose(last.item(), np.exp(tokens * float(gate)), rtol=3e-7)


def test_conv_and_solve_match_pytorch(device, draw):
    x, w, a, b = draw(2, 9, 5).swapaxes(1, 2), draw(5, 3), draw(3, 6, 6, low=0.5), draw(3, 6, 4)
    tx, tw, ta, tb = map(torch.from_numpy, (x, w, a, b))
    close(backend.ssm_conv(x, w), F.conv1d(tx, tw[:, None], groups=5).mT)
    close(backend.solve_tri(a, b), torch.linalg.solve(ta.tril().double(), tb.double()))


def test_streams_are_mixed_as_einsum_says(device, draw):
    x, streams, gate, weights, comb = (
        draw(3, 9),
        draw(3, 4, 9),
        draw(3, 4, 9),
        draw(3, 4),
        draw(3, 4, 4),
    )
    close(backend.dsv4_hc_pre(streams, weights), np.einsum("tsw,ts->tw", streams, weights))
    gated = torch.from_numpy(gate).sigmoid().numpy() * streams
    close(backend.dsv4_hc_pre(streams, gate, gated=True, scale=0.25), gated.mean(axis=1))
    added = np.einsum("tw,td->tdw", x, weights)
    close(backend.dsv4_hc_post(x, streams, weights), added + streams)
    close(
        backend.dsv4_hc_post(x, streams, weights, comb),
        added + np.einsum("tsw,tsd->tdw", streams, comb),
    )


def test_comb_is_the_balanced_scaling_of_its_exponentials(device, draw):
    """Sinkhorn's theorem: only one matrix has unit sums and these cross ratios."""
    mixes, base = draw(5, 24), draw(24)
    comb = backend.dsv4_hc_comb(mixes, np.float32([9, 9, 0.5]), base, eps=0, n_iter=50)
    close(comb.sum(axis=1), np.ones((5, 4)))
    close(comb.sum(axis=2), np.ones((5, 4)))
    scalings = np.log(comb) - (mixes * 0.5 + base)[:, 8:].reshape(5, 4, 4)
    close(np.diff(np.diff(scalings, axis=1), axis=2), np.zeros((5, 3, 3)))


class Drifting:
    """Right, but that one source is off by a share of itself."""

    name = "drifting"

    def __init__(self, source, share):
        self.source, self.share = source, share

    def supports_op(self, node):
        return True

    def compute(self, node, inputs, outputs):
        given = dict(zip(backend.OPS[node.op].sources, inputs, strict=True))
        given[self.source] = given[self.source].astype(float) * (1 + self.share)
        for y, result in zip(outputs, backend.reference(node, list(given.values())), strict=True):
            y[...] = result


@pytest.mark.parametrize(
    ("op", "source", "sizes"),
    [
        ("GATED_DELTA_NET", "v", {"head_count": 1, "g_min": -0.001}),
        ("SSM_SCAN", "x", {"n_head": 1, "head_dim": 8, "weak_decay": True}),
        ("RWKV_WKV7", "v", {"head_count": 1, "head_size": 16, "weak_decay": True}),
    ],
)
def test_the_bound_is_tighter_than_upstreams_after_a_thousand_tokens(op, source, sizes):
    case = RECORDS[op].case(n_seq_tokens=1000, n_seqs=1, repeats=1, **sizes)
    assert check.check(case, Drifting(source, 1e-7)).status is check.Status.OK
    result = check.check(case, Drifting(source, 1e-4))
    assert result.status is check.Status.FAIL
    assert result.nmse < case.record.max_nmse(case)


def test_refusals_name_their_cause(device, draw):
    q, k, v, g, beta, state = delta_inputs(draw)
    with pytest.raises(backend.InvalidValue, match="beta has shape"):
        backend.gated_delta_net(q, k, v, g, beta[..., 0], state)
    with pytest.raises(backend.InvalidValue, match="snapshots is 0"):
        backend.gated_delta_net(q, k, v, g, beta, state, snapshots=0)
    with pytest.raises(backend.InvalidValue, match="must have a token"):
        backend.gated_delta_net(*(x[:, :0] for x in (q, k, v, g, beta)), state)
    with pytest.raises(backend.InvalidIndex):
        backend.ssm_scan(state, v, g[..., 0], draw(HEADS, 1), k, q, np.int32([0, 2]))


def test_a_long_filter_keeps_its_accuracy():
    x = np.full((1, 1, 100_001), 1000.1, np.float32)
    exact = 100_000 * float(x[0, 0, 0]) ** 2
    np.testing.assert_allclose(backend.ssm_conv(x, x[0, :, 1:]), exact, 2e-6)

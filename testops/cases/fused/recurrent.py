"""Upstream's fused cases round the recurrences."""

import backend
from backend import Tensor
from testops.cases.fused.norms import TYPE
from testops.cases.fused.sketch import Fused, Sketch, between, distinct
from testops.spec.params import Flag, Int, Ints
from testops.spec.record import Case, require

_SEQUENCES = (Int("n_seq_tokens", 4, low=1), Int("n_seqs", 2, low=1), Int("K", 3, low=1, high=64))


class SsmConvBiasSilu(Fused):
    name = "SSM_CONV_BIAS_SILU"
    own = (
        TYPE,
        Ints("ne_a", (8, 128, 2, 1)),
        Ints("ne_b", (4, 128, 1, 1)),
        Flag("fuse_bias", True),
    )
    variants = (
        {"ne_a": [(8, 128, 2, 1), (4, 128, 1, 1), (40, 128, 1, 1)], "fuse_bias": [1, 0]},
        {"ne_a": (9, 70, 1, 1), "ne_b": [(3, 70, 1, 1), (9, 70, 1, 1)]},
    )

    def build(self, case: Case, s: Sketch) -> Tensor:
        require(case.ne_a[3:] + case.ne_b[2:] == (1, 1, 1), "a has three axes and b has two")
        x, taps = s.new("a", case.type, *case.ne_a[:3]), s.new("b", case.type, *case.ne_b[:2])
        y = backend.ssm_conv(x, taps)
        return backend.silu(y + s.new("bias", case.type, case.ne_b[1]) if case.fuse_bias else y)


class SsmScanCache(Fused):
    name = "SSM_SCAN_CACHE_FUSION"
    own = (
        *(TYPE, Int("d_state", 16, low=1), Int("head_dim", 8, low=1), Int("n_head", 4, low=1)),
        *(Int("n_group", 2, low=1), *_SEQUENCES),
    )
    variants = ({"n_seq_tokens": [4, 1], "K": [3, 1]}, {"d_state": 128, "head_dim": 16})

    def operands(self, case: Case, s: Sketch) -> list[Tensor]:
        heads, outer = case.n_head, (case.n_seq_tokens, case.n_seqs)
        return [
            s.new("state", case.type, case.d_state, case.head_dim, heads, case.n_seqs),
            s.new("x", case.type, case.head_dim, heads, *outer),
            s.new("dt", case.type, heads, *outer),
            s.new("a", case.type, 1, heads, fill=between(-1, -0.5)),
            *(s.new(name, case.type, case.d_state, case.n_group, *outer) for name in "bc"),
            s.new("ids", "i32", case.n_seqs, fill=distinct(case.n_seqs)),
        ]

    def build(self, case: Case, s: Sketch) -> Tensor | None:
        return backend.cast(backend.ssm_scan(*self.operands(case, s), snapshots=case.K)[1], "f32")


class SsmScanRollback(SsmScanCache):
    """Upstream sums the differences from shorter scans. Here each state is an output."""

    name = "SSM_SCAN_ROLLBACK"
    variants = ({}, {"d_state": 128, "head_dim": 16})

    def build(self, case: Case, s: Sketch) -> None:
        require(case.n_seq_tokens >= case.K, "K is at most n_seq_tokens")
        state, x, dt, a, b, c, ids = operands = self.operands(case, s)
        s.keep(backend.cast(backend.ssm_scan(*operands, snapshots=case.K)[1], "f32"))
        for back in range(case.K):
            tokens = case.n_seq_tokens - back
            xs, dts, bs, cs = (backend.cont(each[:, :tokens]) for each in (x, dt, b, c))
            _, last = backend.ssm_scan(state, xs, dts, a, bs, cs, ids)
            s.keep(backend.cast(last, "f32"), f"state{back}")


class DeltaNetCache(Fused):
    name = "GATED_DELTA_NET_CACHE_FUSION"
    own = (TYPE, Int("head_count", 2, low=1), Int("head_size", 32, low=1), *_SEQUENCES)
    variants = ({"n_seq_tokens": [4, 1], "K": [3, 1]},)

    def build(self, case: Case, s: Sketch) -> Tensor:
        size, outer = case.head_size, (case.head_count, case.n_seq_tokens, case.n_seqs)
        q, k = (backend.l2_norm(s.new(name, case.type, size, *outer), 1e-6) for name in "qk")
        v = s.new("v", case.type, size, *outer, fill=between(-0.3, 5))
        g = s.new("g", case.type, 1, *outer, fill=between(-2, -1e-4))
        beta = s.new("beta", case.type, 1, *outer, fill=between(0, 1))
        state = s.new("state", case.type, size, size, case.head_count, case.n_seqs)
        _, states = backend.gated_delta_net(q, k, v, g, beta, state, snapshots=case.K)
        return backend.cast(states, "f32")


RECORDS = (SsmConvBiasSilu(), SsmScanCache(), SsmScanRollback(), DeltaNetCache())

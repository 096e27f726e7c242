import backend
from backend import Tensor
from testops.ggml_nodes.call import Call, Rule
from testops.ggml_nodes.draws import below, causal_mask


def _soft_max(n: Call) -> Tensor:
    params = n.reals("scale max_bias")
    return backend.soft_max(n.x(), n.optional(1), sinks=n.optional(2, 1), **params, out=n.out())


RULES = {
    "NORM": Rule(lambda n: backend.norm(n.x(), n.real(0), out=n.out())),
    "RMS_NORM": Rule(lambda n: backend.rms_norm(n.x(), n.real(0), out=n.out())),
    "L2_NORM": Rule(lambda n: backend.l2_norm(n.x(), n.real(0), out=n.out())),
    "GROUP_NORM": Rule(lambda n: backend.group_norm(n.x(), n.word(0), n.real(1), out=n.out())),
    "SOFT_MAX": Rule(_soft_max, {1: causal_mask}, max_nmse=1e-6),
    "SUM": Rule(lambda n: backend.sum(n.x(), out=n.out(0))),
    "SUM_ROWS": Rule(lambda n: backend.sum(n.x(), -1, keepdims=True, out=n.out())),
    "MEAN": Rule(lambda n: backend.mean(n.x(), -1, keepdims=True, out=n.out())),
    "CUMSUM": Rule(lambda n: backend.cumsum(n.x(), -1, out=n.out())),
    "COUNT_EQUAL": Rule(
        lambda n: backend.count_equal(n.x(0), n.x(1), out=n.out(0)), {0: below(3), 1: below(3)}
    ),
}

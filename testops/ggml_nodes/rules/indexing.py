import backend
from testops.ggml_nodes.call import Rule
from testops.ggml_nodes.draws import indices

RULES = {
    "GET_ROWS": Rule(lambda n: backend.get_rows(*n.each(4, 3), out=n.out()), {1: indices(0, 1)}),
    "ARGMAX": Rule(lambda n: backend.argmax(n.x(0, 2), -1, out=n.target(1))),
    "ARGSORT": Rule(
        lambda n: backend.argsort(n.x(), descending=n.flag(0), dtype=n.type, out=n.out())
    ),
    "TOP_K": Rule(lambda n: backend.top_k(n.x(), n.shape[-1], dtype=n.type, out=n.out())),
}

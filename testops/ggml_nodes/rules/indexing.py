import backend
from backend import Tensor
from backend.tensor import temporary
from testops.ggml_nodes.call import Call, Rule
from testops.ggml_nodes.draws import indices


def _argmax(n: Call) -> Tensor:
    """Only `out` can ask for an i32."""
    out = n.out(1) or temporary("VIEW", backend.dtype(n.type), n.shape[-1:])
    return backend.argmax(n.x(0, 2), -1, out=out)


RULES = {
    "GET_ROWS": Rule(lambda n: backend.get_rows(*n.each(4, 3), out=n.out()), {1: indices(0, 1)}),
    "ARGMAX": Rule(_argmax),
    "ARGSORT": Rule(
        lambda n: backend.argsort(n.x(), descending=n.flag(0), dtype=n.type, out=n.out())
    ),
    "TOP_K": Rule(lambda n: backend.top_k(n.x(), n.shape[-1], dtype=n.type, out=n.out())),
}

from collections.abc import Callable
from functools import partial

import backend
from backend import Tensor
from testops.ggml_nodes.call import Call, Rule
from testops.ggml_nodes.draws import indices
from testops.spec.record import require

_ROUNDED = 5e-4
_TRIANGLES: dict[int, Callable[..., Tensor]] = {
    0: backend.triu,
    1: partial(backend.triu, k=1),
    2: backend.tril,
    3: partial(backend.tril, k=-1),
}


def _cpy(n: Call) -> Tensor:
    n.optional(1)  # the destination
    out = n.out()
    return backend.cast(n.x(), n.type, out=out).reshape(n.shape)


def _copy(function: Callable[..., Tensor], n: Call) -> Tensor:
    """The result may have another shape, with as many elements."""
    x, out = n.x(), n.out()
    require(out is None or out.is_contiguous, f"the result of {n.node.op} must be contiguous")
    return function(x, out=out and out.reshape(x.shape)).reshape(n.shape)


def _set_rows(n: Call) -> Tensor:
    table = n.x(2)
    return backend.set_rows(n.out() or table.copy(), n.x(0), n.x(1, 3))


def _repeat(n: Call) -> Tensor:
    times = [whole // max(part, 1) for whole, part in zip(n.shape, n.x().shape, strict=True)]
    return backend.tile(n.x(), times, out=n.out())


def _arange(n: Call) -> Tensor:
    """ggml counts the steps in f32, so the stop that is given here lies between two of them."""
    start, _, step = n.reals("start stop step").values()
    return backend.arange(start, start + step * (n.shape[-1] - 0.5), step, n.type, out=n.target(1))


def _pad(n: Call) -> Tensor:
    widths = [(n.word(2 * axis), n.word(2 * axis + 1)) for axis in (3, 2, 1, 0)]
    return backend.pad(n.x(), widths, "wrap" if n.flag(8) else "constant", out=n.out())


def _pad_reflect(n: Call) -> Tensor:
    return backend.pad(n.x(), [*[(0, 0)] * 3, (n.word(0), n.word(1))], "reflect", out=n.out())


def _overlay(function: Callable[..., Tensor], n: Call) -> Tensor:
    """The words are three strides and an offset, in bytes."""
    nb1, nb2, nb3, offset = (word // n.x().dtype.size for word in n.words(0, 4))
    return function(n.x(0), n.x(1), offset, strides=(nb3, nb2, nb1, 1), out=n.out())


def _diag(n: Call) -> Tensor:
    require(n.x().shape[2] == 1, "the source of DIAG must have ne[1] = 1")
    return backend.diag_embed(n.x()[:, :, 0], out=n.out())


RULES = {
    "CPY": Rule(_cpy, max_nmse=_ROUNDED),
    "CONT": Rule(partial(_copy, backend.cont)),
    "DUP": Rule(partial(_copy, backend.dup)),
    "SET_ROWS": Rule(_set_rows, {1: indices(2, 1)}, max_nmse=_ROUNDED),
    "CONCAT": Rule(lambda n: backend.concat(n.each(4, 4), 3 - n.word(0), out=n.out())),
    "REPEAT": Rule(_repeat),
    "FILL": Rule(lambda n: backend.full_like(n.x(), n.real(0), out=n.out())),
    "ARANGE": Rule(_arange),
    "PAD": Rule(_pad),
    "PAD_REFLECT_1D": Rule(_pad_reflect),
    "ROLL": Rule(lambda n: backend.roll(n.x(), n.words(0, 4), (3, 2, 1, 0), out=n.out())),
    "SET": Rule(partial(_overlay, backend.set_window), in_place_word=4),
    "ACC": Rule(partial(_overlay, backend.add_window), in_place_word=4),
    "TRI": Rule(lambda n: n.choice(0, _TRIANGLES)(n.x(), out=n.out())),
    "DIAG": Rule(_diag),
    # Words 0 and 1 count the squares, as the result's shape does.
    "WIN_PART": Rule(lambda n: backend.win_part(n.x(0, 3), n.words(0, 3)[2], out=n.out())),
    "WIN_UNPART": Rule(
        lambda n: backend.win_unpart(n.x()[:, : n.word(0)], *n.shape[1:3], out=n.out(3))
    ),
}

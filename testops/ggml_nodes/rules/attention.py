from collections.abc import Callable
from functools import partial
from typing import Any

import backend
from backend import Tensor
from testops.ggml_nodes.call import Call, Rule
from testops.ggml_nodes.draws import below, between, causal_mask, indices

_ROPE_MODES: dict[int, dict[str, Any]] = {
    0: {},
    2: {"neox": True},
    8: {},
    24: {"vision": True},
    40: {"interleaved": True},
}
_SECTIONED = 8  # the bit of a mode in which a token has four positions
_ROPE_DRAWS = {1: below(2048), 2: between(0.9, 1.1)}


def _rope(function: Callable[..., Tensor], n: Call) -> Tensor:
    positions, sections = n.x(1, 1), n.words(11, 4)
    params = n.choice(2, _ROPE_MODES) | {"n_dims": n.word(1), "n_ctx_orig": n.word(4)}
    params |= n.reals("freq_base freq_scale ext_factor attn_factor beta_fast beta_slow", 5)
    params |= {"truncate": not n.flag(3), "offset": n.word(15)}
    if n.word(2) & _SECTIONED:
        positions, params["sections"] = positions.reshape(4, -1), sections
    return function(n.x(), positions, freq_factors=n.optional(2, 1), **params, out=n.out())


def _attention(n: Call) -> Tensor:
    n.words(3, 2)  # they only let a device do less: sum in f16, or expect few keys to be unmasked
    return backend.flash_attn_ext(
        n.x(0),
        n.x(1),
        n.x(2),
        n.optional(3),
        sinks=n.optional(4, 1),
        rows=n.optional(5, 2),
        **n.reals("scale max_bias logit_softcap"),
        out=n.out(),
    )


def _top_k_mask(n: Call) -> Tensor:
    picks = n.x(1), n.optional(2), n.optional(3, 2), n.optional(4)
    return backend.top_k_mask(n.x(0), *picks, out=n.out())


RULES = {
    "ROPE": Rule(partial(_rope, backend.rope), _ROPE_DRAWS),
    "ROPE_BACK": Rule(partial(_rope, backend.rope_back), _ROPE_DRAWS),
    "FLASH_ATTN_EXT": Rule(_attention, {3: causal_mask, 5: indices(1, 1)}, max_nmse=5e-4),
    "LIGHTNING_INDEXER": Rule(
        lambda n: backend.lightning_indexer(*n.each(4, 4, 4, 4), out=n.out()),
        {3: causal_mask},
        max_nmse=5e-4,
    ),
    "TOP_K_MASK": Rule(_top_k_mask, {0: causal_mask} | dict.fromkeys((1, 3, 4), indices(0, 0))),
    "DIAG_MASK_INF": Rule(lambda n: backend.diag_mask_inf(n.x(), n.word(0), out=n.out())),
    "DIAG_MASK_ZERO": Rule(lambda n: backend.diag_mask_zero(n.x(), n.word(0), out=n.out())),
    "TIMESTEP_EMBEDDING": Rule(
        lambda n: backend.timestep_embedding(n.x(0, 1), n.word(0), n.word(1), out=n.out(2))
    ),
    "GET_REL_POS": Rule(lambda n: backend.get_rel_pos(n.x(0, 2), out=n.out(3))),
    "ADD_REL_POS": Rule(
        lambda n: backend.add_rel_pos(*n.each(3, 4, 4), out=n.out(3)), in_place_word=0
    ),
}

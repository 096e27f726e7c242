"""The rule of each of ggml's ops of inference, by the name that `ggml_op_desc` gives."""

from testops.ggml_nodes.call import Rule
from testops.ggml_nodes.rules import (
    attention,
    elementwise,
    indexing,
    movement,
    products,
    recurrent,
    reduction,
    window,
)

_FAMILIES = (elementwise, reduction, indexing, movement, products, attention, window, recurrent)
RULES: dict[str, Rule] = {op: rule for family in _FAMILIES for op, rule in family.RULES.items()}

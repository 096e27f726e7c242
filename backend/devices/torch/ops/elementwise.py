"""Ops that work element by element."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from backend.devices.torch.common import (
    Params,
    T,
    common_type,
    computes,
    repeated,
)


def _binary(function: Any) -> Callable[..., T]:
    def compute(p: Params, out: T, a: T, b: T) -> T:
        kind = common_type(a, b, out)
        return function(a.to(kind), repeated(b, a.shape), out=out)

    return compute


@computes("SCALE")
def _scale(p: Params, out: T, x: T) -> T:
    if p["bias"]:
        return x.float().mul(p["scale"]).add_(p["bias"])
    return torch.mul(x, p["scale"], out=out)


def _gelu(x: T) -> T:
    return F.gelu(x, approximate="tanh")


computes("ADD")(_binary(torch.add))
computes("SUB")(_binary(torch.sub))
computes("MUL")(_binary(torch.mul))
computes("DIV")(_binary(torch.div))
computes("SILU")(lambda p, out, x: F.silu(x))
computes("GELU")(lambda p, out, x: _gelu(x))
computes("SWIGLU")(lambda p, out, gate, up: torch.mul(F.silu(gate.float()), up, out=out))
computes("GEGLU")(lambda p, out, gate, up: torch.mul(_gelu(gate.float()), up, out=out))

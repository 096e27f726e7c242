"""Ops that work element by element. A row's call is PyTorch's of the same name, unless given."""

from typing import Any

import torch
import torch.nn.functional as F

from backend.devices.torch.common import (
    FUNCTIONS,
    Function,
    Params,
    T,
    common_type,
    computes,
    repeated,
)
from backend.ops.elementwise.family import ROWS, Kind
from backend.ops.values import require_in_range


def _gelu(x: T) -> T:
    return F.gelu(x, approximate="tanh")


def _gelu_quick(x: T) -> T:
    return x.float() * torch.sigmoid(1.702 * x.float())


# For a gated op, its activation. None where the call of that name computes something else.
_CALLS = {
    "ADD1": torch.add,
    "STEP": lambda x: torch.heaviside(x, x.new_zeros(())),
    "ROUND": None,
    "GELU": _gelu,
    "GELU_ERF": F.gelu,
    "GELU_QUICK": _gelu_quick,
    "REGLU": F.relu,
    "SWIGLU": F.silu,
    "GEGLU": _gelu,
    "GEGLU_ERF": F.gelu,
    "GEGLU_QUICK": _gelu_quick,
}


@computes("SCALE")
def _scale(p: Params, out: T, x: T) -> T:
    if p["bias"]:
        return x.float().mul(p["scale"]).add_(p["bias"])
    return torch.mul(x, p["scale"], out=out)


@computes("ADD_ID")
def _add_id(p: Params, out: T, a: T, b: T, ids: T) -> T:
    require_in_range("ids", ids[ids != -1].cpu().numpy(), len(b))
    return a + F.pad(b, (0, 0, 0, 1))[ids]


def _through(kind: Kind, call: Any, takes_out: bool) -> Function:
    def unary(p: Params, out: T, x: T) -> T:
        return call(x, **p, out=out) if takes_out else call(x, **p)

    def binary(p: Params, out: T, a: T, b: T) -> T:
        return call(a.to(common_type(a, b, out)), repeated(b, a.shape), out=out)

    def gated(p: Params, out: T, gate: T, up: T) -> T:
        return torch.mul(call(gate.float()), up, out=out)

    functions: dict[Kind, Function] = {"unary": unary, "binary": binary, "gated": gated}
    return functions[kind]


for _op, _row in ROWS.items():
    # Those of torch.nn.functional take no `out`.
    _call = _CALLS.get(_op, getattr(F, _row.name, None) or getattr(torch, _row.name, None))
    if _call and _op not in FUNCTIONS:
        computes(_op)(_through(_row.kind, _call, _op not in _CALLS and not hasattr(F, _row.name)))

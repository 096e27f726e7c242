"""The `params` of each of PyPTO's operations, as the parameters of our record for it."""

import math
from collections.abc import Callable
from typing import Any

from testops.files.fields import Field
from testops.spec.params import UnknownParameter

# These choose PyPTO's test function or its device, or repeat what the tensors say.
_BOOKKEEPING = {"func_id", "on_board", "enable", "outDtype", "scalar_type", "test_type"}


class Params:
    """Notes what is asked of it, so that no case runs as if a parameter were absent."""

    def __init__(self, entry: Field) -> None:
        self.entry = entry
        self._field = entry.get("params") or Field({}, "")
        self._unused = {key for key, value in self._field.of(dict).items() if value}

    def get(self, key: str) -> Field | None:
        self._unused.discard(key)
        field = self._field.get(key)
        return None if field is None or field.value == "" else field

    def member(self, key: str) -> Field:
        """PyPTO writes some single values as lists of one."""
        field = self.get(key) or self.entry.member("params").refuse(f"has no {key}")
        return field.items(1)[0] if isinstance(field.value, list) else field

    def flag(self, key: str) -> bool:
        if self.get(key) and self.member(key).value not in (0, 1):
            self.member(key).must_be("true or false")
        return bool(self.get(key) and self.member(key).value)

    def only(self, key: str, *modelled: object) -> None:
        if self.get(key) and (value := self.member(key).value) not in modelled:
            raise UnknownParameter(f"PyPTO's {key}={value!s:.30} is not modelled")

    def require_all_used(self) -> None:
        if unused := sorted(self._unused - _BOOKKEEPING):
            raise UnknownParameter(f"PyPTO's {unused[0]!s:.40} is not modelled")


def number(field: Field) -> float:
    """What JSON has no number for is a string."""
    return float(field.value) if field.value in ("nan", "inf", "-inf") else field.number()


def _scalar(params: Params) -> dict[str, Any]:
    return {"scalar": number(params.member("scalar"))}


def _axis(params: Params) -> dict[str, Any]:
    return {"axis": params.member("axis").integer()}


def _dim(params: Params) -> dict[str, Any]:
    return {"axis": params.member("dims").integer()}


def _reduction(params: Params) -> dict[str, Any]:
    return _dim(params) | {"keepdims": params.flag("keepDim")}


def _diagonal(params: Params) -> dict[str, Any]:
    return {"diagonal": params.member("diagonal").integer()}


def _only(key: str, modelled: object) -> Callable[[Params], dict[str, Any]]:
    def read(params: Params) -> dict[str, Any]:
        params.only(key, modelled)
        return {}

    return read


def _clip(params: Params) -> dict[str, Any]:
    if len(params.entry.member("input_tensors").items()) > 1:
        raise UnknownParameter("a Clip between tensors is not modelled")
    limits = {
        end: params.get(f"{end}_value") for end in ("min", "max") if params.get(f"{end}_dtype")
    }
    return {end: number(limit) for end, limit in limits.items() if limit}


def _top_k(params: Params) -> dict[str, Any]:
    params.only("islargest", True)
    return _dim(params) | {"count": params.member("count").integer()}


def _pad(params: Params) -> dict[str, Any]:
    fills = {"zero": 0.0, "min": -math.inf, "max": math.inf}
    params.only("pad_value_type", "custom", *fills)
    kind, value = params.get("pad_value_type"), params.get("pad_value")
    return {"scalar": fills.get(kind.value if kind else "", number(value) if value else 0.0)}


def _transpose(params: Params) -> dict[str, Any]:
    params.get("dims")  # the same exchange, as a list of all axes
    order = [*range(len(params.entry.member("input_tensors").items(1)[0].member("shape").items()))]
    first, second = (params.member(key) for key in ("first_dim", "second_dim"))
    for axis in (first, second):
        if not -len(order) <= axis.integer() < len(order):
            axis.must_be("an axis of the input")
    i, j = first.integer(), second.integer()
    order[i], order[j] = order[j], order[i]
    return {"perm": order}


def _matmul(params: Params) -> dict[str, Any]:
    names = {"trans_a": "transA", "trans_b": "transB", "split_k": "enableKSplit"}
    settings: dict[str, Any] = {ours: params.flag(theirs) for ours, theirs in names.items()}
    if tile := params.entry.get("tile_shape"):
        pairs = zip("mkn", tile.items(3), strict=True)
        settings |= {f"cube_{axis}": sizes.integers() for axis, sizes in pairs}
    return settings


READERS: dict[str, Callable[[Params], dict[str, Any]]] = {
    **dict.fromkeys(["ADDS", "SUBS", "MULS", "DIVS", "FULL"], _scalar),
    **dict.fromkeys(["CONCAT", "CUMSUM"], _axis),
    **dict.fromkeys(["SUM", "ARGMAX"], _reduction),
    **dict.fromkeys(["TRIL", "TRIU"], _diagonal),
    "ARGSORT": lambda params: _dim(params) | {"descending": params.flag("descending")},
    "PERMUTE": lambda params: {"perm": (params.get("perm") or params.member("perm")).integers()},
    "LRELU": lambda params: _scalar(params) if params.get("scalar") else {"scalar": 0.01},
    "LOG": _only("base", "e"),
    "CAST": _only("mode", 0),
    "CLIP": _clip,
    "TOPK": _top_k,
    "PAD": _pad,
    "TRANSPOSE": _transpose,
    "MATMUL": _matmul,
}

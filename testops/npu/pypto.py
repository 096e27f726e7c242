"""PyPTO's JSON case files, read as GATHER cases."""

import json
import math
import re
from typing import Any

from testops.cases import RECORDS
from testops.cases.indexing.gather import MAX_NAME, is_name, result_shape
from testops.errors import UsageError
from testops.files.fields import Field
from testops.spec.entry import Entry, Unrunnable
from testops.spec.params import PLAIN_TYPES, CaseError, CaseTooLarge
from testops.spec.record import Case

_PREFIXES = {"fp": "f", "float": "f", "bfloat": "bf", "int": "i", "uint": "u"}


def _word(field: Field) -> str:
    """A name as a case string can hold it."""
    name = field.of(str).strip()[:MAX_NAME]
    return "".join(char if is_name(char) else "_" for char in name)


def type_name(text: str) -> str:
    """ggml's name for a type that PyPTO calls fp16 or int8."""
    return re.sub("^[a-z]+", lambda word: _PREFIXES.get(word[0], word[0]), text.strip().lower())


def _type(tensor: Field) -> str:
    dtype = tensor.member("dtype")
    if (name := type_name(dtype.of(str))) not in PLAIN_TYPES:
        dtype.must_be("a type such as fp32, fp16, bf16, int8 or uint16")
    return name


def _range(tensor: Field) -> tuple[float, float] | None:
    if not (ends := tensor.get("data_range")):
        return None
    low, high = (ends.member(end).number() for end in ("min", "max"))
    if low >= high:
        ends.must_be("a min that is below its max")
    return low, high


def _gather(entry: Field, name: str) -> Case:
    x, index = entry.member("input_tensors").items(2)
    (out,) = entry.member("output_tensors").items(1)
    params: dict[str, Any] = {
        "case_name": name,
        "type": _type(x),
        "type_idx": _type(index),
        "shape": x.member("shape").integers(),
        "index": index.member("shape").integers(),
        "axis": entry.member("params").member("axis").integer(),
    }
    for cut in ("view", "tile"):
        if sizes := entry.get(f"{cut}_shape"):
            params[cut] = sizes.integers()
    if ends := _range(x):
        params["low"], params["high"] = ends
    if ends := _range(index):
        params["index_range"] = low, high = tuple(map(math.ceil, ends))
        if low == high:
            index.member("data_range").must_be("a range that holds an integer")
    case = RECORDS["GATHER"].case(**params)
    if out.member("shape").integers() != result_shape(case):
        out.member("shape").must_be(str(list(result_shape(case))))
    if _type(out) != case.type:
        out.member("dtype").must_be("the first input's")
    return case


def _entry(entry: Field) -> Entry:
    name, operation = _word(entry.member("case_name")), _word(entry.member("operation"))
    text = f"{operation.upper()}(case_name={name})"
    if operation.lower() != "gather":
        return Unrunnable(text, f"of PyPTO's operations only Gather is read, not {operation}")
    try:
        return _gather(entry, name)
    except CaseTooLarge as error:
        return Unrunnable(text, str(error))
    except CaseError as error:
        entry.refuse(f"({name}) is not a valid Gather: {error}")


def read_entries(text: str, origin: str) -> list[Entry]:
    try:
        document = Field(json.loads(text), origin)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{origin} is not valid JSON: {error}") from None
    cases = document.member("test_cases")
    return [_entry(entry) for entry in cases.items()] or cases.refuse("is empty")

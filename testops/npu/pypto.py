"""PyPTO's case files. A Gather is a GATHER case, and an Add a PYPTO_ADD one."""

import json
import math
import re
from typing import Any

import numpy as np

from testops.cases import RECORDS
from testops.cases.indexing.common import INDEX_TYPES
from testops.cases.indexing.gather import MAX_NAME, is_name, result_shape
from testops.cases.pypto import PREFIX
from testops.errors import UsageError
from testops.files.fields import Field
from testops.npu import pypto_table
from testops.npu.pypto_params import READERS, Params, number
from testops.spec.entry import Entry, Malformed, Reading, Unrunnable
from testops.spec.params import PLAIN_TYPES, CaseError, CaseTooLarge, UnknownParameter
from testops.spec.record import UNLISTED, Case, Record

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
        if re.fullmatch(r"h?f[48]\w*|hif[48]|i4", name):
            raise UnknownParameter(f"PyPTO's type {name:.20} is not modelled")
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
    if _type(index) not in INDEX_TYPES:
        raise UnknownParameter(f"an index of {_type(index)} is not modelled")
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


def _end(tensor: Field, side: str, default: float) -> float:
    """An end of a range, where "min" and "max" stand for f32's, whatever the tensor's type."""
    if not (ends := tensor.get("data_range")):
        return default
    if (end := ends.member(side)).value not in ("min", "max"):
        return number(end)
    return float(getattr(np.finfo(np.float32), end.value))


def _operation(entry: Field, name: str, record: Record) -> Case:
    inputs, outputs = (entry.member(f"{side}_tensors").items() for side in ("input", "output"))
    if not outputs:
        entry.member("output_tensors").refuse("is empty")
    for tensor in (*inputs, *outputs):
        if (layout := tensor.get("format")) and layout.of(str).strip().upper() != "ND":
            raise UnknownParameter(f"PyPTO's format {layout.value:.20} is not modelled")
    params = Params(entry)
    reader = READERS.get(record.name.removeprefix(PREFIX))
    own = reader(params) if reader else {}
    params.require_all_used()
    out = outputs[-1]  # of TopK's two, the indices
    return record.case(
        case_name=name,
        types=[_type(tensor) for tensor in inputs],
        shapes=[tensor.member("shape").integers() for tensor in inputs],
        low=[_end(tensor, "min", -1) for tensor in inputs],
        high=[_end(tensor, "max", 1) for tensor in inputs],
        type_out=_type(out),
        shape_out=out.member("shape").integers(),
        **own,
    )


def _entry(entry: Field) -> Entry:
    name, operation = _word(entry.member("case_name")), _word(entry.member("operation"))
    op = "GATHER" if operation.upper() == "GATHER" else PREFIX + operation.upper()
    text = f"{op}(case_name={name})"
    if op != "GATHER" and op not in UNLISTED:
        return Unrunnable(text, f"there is no op for PyPTO's {operation}")
    try:
        return _gather(entry, name) if op == "GATHER" else _operation(entry, name, UNLISTED[op])
    except (CaseTooLarge, UnknownParameter) as error:
        return Unrunnable(text, str(error))
    except CaseError as error:
        entry.refuse(f"({name}) is not a valid {operation}: {error}")


def read(text: str, origin: str) -> Reading:
    if pypto_table.is_table(text):
        document = pypto_table.document(text, origin)
    else:
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{origin} is not valid JSON: {error}") from None
    cases = Field(document, origin).member("test_cases")
    reading = Reading()
    for position, entry in enumerate(cases.items() or cases.refuse("is empty"), 1):
        try:
            reading.entries.append(_entry(entry))
        except UsageError as error:
            reason = str(error).removeprefix(f"{origin}: ")
            reading.malformed.append(Malformed(f"{origin}, case {position}", "", reason))
    return reading

"""Ops that work element by element. A row's constructor is `ggml_<op>`, unless it is named here."""

from backend.devices.ggml.builder import (
    BUILDERS,
    Built,
    Call,
    Operand,
    builds,
    dense,
    late_types,
    release,
    spaced_rows,
    whole_rows,
)
from backend.devices.ggml.context import extents, is_dense, require
from backend.devices.ggml.library import Handle, declare, ffi, fields
from backend.dtypes import BF16, F16, F32, FLOATS, I32, DType
from backend.ops.elementwise.family import ROWS, Kind

declare("""
tensor ggml_add1(context, tensor, tensor);
tensor ggml_add_id(context, tensor, tensor, tensor);
tensor ggml_scale_bias(context, tensor, float, float);
tensor ggml_clamp(context, tensor, float, float);
tensor ggml_clamp_inplace(context, tensor, float, float);
tensor ggml_leaky_relu(context, tensor, float, bool);
tensor ggml_xielu(context, tensor, float, float, float, float);
tensor ggml_swiglu_oai(context, tensor, tensor, float, float);
tensor ggml_swiglu_clamp(context, tensor, tensor, float);
""")

# The first release whose kernels follow every stride of a unary op's source, and of a binary's `b`.
_ANY_STRIDES = (0, 10)


def _types(call: Call, *before_1_0: DType) -> tuple[DType, ...]:
    return FLOATS if release(call) >= (1, 0) else before_1_0


def _rows(call: Call, x: Operand) -> Handle:
    layout = whole_rows if release(call) >= _ANY_STRIDES else dense
    return layout(x, *_types(call, F32, F16))


def _spaced(call: Call, x: Operand, *types: DType) -> Handle:
    """Older releases see the gaps between rows only on the second axis, if it has several."""
    source = spaced_rows(x, *types)
    hidden_gaps = extents(x)[1] == 1 and not is_dense(x) and release(call) < (1, 0)
    return call.context.cont(source) if hidden_gaps else source


def _unary(call: Call, x: Operand) -> Built:
    return getattr(call.context, call.op.lower())(_rows(call, x)), x.dtype


def _binary(call: Call, a: Operand, b: Operand) -> Built:
    require(b.dtype in (a.dtype, F32), f"ggml does not combine {a.dtype} with {b.dtype}")
    require(call.output.dtype is a.dtype, "ggml's result has the type of a")
    second = b.tensor if release(call) >= _ANY_STRIDES else whole_rows(b)
    return getattr(call.context, call.op.lower())(whole_rows(a, *FLOATS), second), a.dtype


def _gated(call: Call, gate: Operand, up: Operand) -> Built:
    build = getattr(call.context, f"{call.op.lower()}_split")
    sources = _spaced(call, gate, *_types(call, F32, F16)), _spaced(call, up, gate.dtype)
    return build(*sources), gate.dtype


@builds("ADD1", repeats=("b",))
def _add1(call: Call, a: Operand, b: Operand) -> Built:
    require(call.output.dtype is a.dtype, "ggml's result has the type of a")
    return call.context.add1(dense(a, *FLOATS), dense(b, a.dtype, F32)), a.dtype


@builds("ADD_ID")
def _add_id(call: Call, a: Operand, b: Operand, ids: Operand) -> Built:
    require(len(a.shape) <= 3, "ggml's ids have at most two axes")
    call.index_into(ids, extents(b)[1], -1 if release(call) >= (1, 0) else 0, skips=True)
    return call.context.add_id(whole_rows(a, F32), whole_rows(b, F32), whole_rows(ids, I32)), F32


@builds("SCALE")
def _scale(call: Call, x: Operand) -> Built:
    if release(call) >= (1, 0):
        source = whole_rows(x, F32, BF16, *late_types(call, F16))
    else:
        source = dense(x, F32)
    return call.context.scale_bias(source, call.params["scale"], call.params["bias"]), x.dtype


@builds("CLAMP")
def _clamp(call: Call, x: Operand) -> Built:
    source = whole_rows(x, F32, F16, *late_types(call, BF16))
    writes_to_source = not getattr(call.context.ggml, "ggml_clamp_inplace", None)
    if writes_to_source and not (x.is_spent and is_dense(x)):
        source = call.context.cont(source)
    return call.context.clamp(source, call.params["min"], call.params["max"]), x.dtype


@builds("LEAKY_RELU")
def _leaky_relu(call: Call, x: Operand) -> Built:
    source = _spaced(call, x, F32, F16, *late_types(call, BF16))
    return call.context.leaky_relu(source, call.params["negative_slope"], False), x.dtype


@builds("XIELU")
def _xielu(call: Call, x: Operand) -> Built:
    p = call.params
    result = call.context.xielu(dense(x, *_types(call, F32, F16)), 0, 0, p["beta"], p["eps"])
    # The constructor would apply a softplus, which the node's alphas have been through already.
    ffi.cast("float *", fields(result).op_params)[1:3] = [p["alpha_n"], p["alpha_p"]]
    return result, x.dtype


@builds("SWIGLU_OAI SWIGLU_CLAMP")
def _limited(call: Call, gate: Operand, up: Operand) -> Built:
    types = (F32, F16, *late_types(call, BF16)) if release(call) >= (1, 0) else (F32,)
    sources = _spaced(call, gate, *types), _spaced(call, up, gate.dtype)
    return getattr(call.context, call.op.lower())(*sources, *call.params.values()), gate.dtype


def _build_by_name(op: str, kind: Kind) -> None:
    if kind == "unary":
        declare(f"tensor ggml_{op.lower()}(context, tensor);")
        builds(op)(_unary)
    elif kind == "binary":
        declare(f"tensor ggml_{op.lower()}(context, tensor, tensor);")
        builds(op, repeats=("b",))(_binary)
    else:
        declare(f"tensor ggml_{op.lower()}_split(context, tensor, tensor);")
        builds(op)(_gated)


for _op in ROWS.keys() - BUILDERS.keys():
    _build_by_name(_op, ROWS[_op].kind)

"""OPT_STEP_SGD and OPT_STEP_ADAMW. Their settings are an array, so a plan can vary them."""

from typing import Any

import numpy as np

from backend.dtypes import F32
from backend.eager import call
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.training.rows import require_alike
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import Tensor, overlap
from backend.typing import In, Out, T


def opt_step_sgd(w: In[T], grad: In[T], settings: In[T], *, out: Out[T] = None) -> T:
    """A step of gradient descent with weight decay: `w * (1 - rate * decay) - rate * grad`.

    Parameters
    ----------
    w, grad : f32, of one shape with at least one axis
        The weights and their gradient.
    settings : f32, (2,)
        `rate` and `decay`.
    out : optional
        Where to write. Unlike in ggml, `w` changes only if it is given here.

    Returns
    -------
    The new weights.
    """
    return call(_build_sgd, (w, grad, settings), (), out)


def opt_step_adamw(
    w: In[T],
    grad: In[T],
    m: In[T],
    v: In[T],
    settings: In[T],
    *,
    out: tuple[Out[T], Out[T], Out[T]] | None = None,
) -> tuple[T, T, T]:
    """A step of AdamW, as `torch.optim.AdamW` takes it.

    Parameters
    ----------
    w, grad, m, v : f32, of one shape with at least one axis
        The weights, their gradient, and its running first and second moments.
    settings : f32, (7,)
        The rate, `beta1`, `beta2`, `eps`, the weight decay, and for step `t`, counted from 1,
        `1 / (1 - beta1**t)` and `1 / (1 - beta2**t)`.
    out : triple, optional
        Where to write. Unlike in ggml, `w`, `m` and `v` change only if they are given here.

    Returns
    -------
    The new `w`, `m` and `v`.
    """
    return call(_build_adamw, (w, grad, m, v, settings), (), out)


def _require_step(w: Tensor, settings: Tensor, count: int, **others: Tensor) -> None:
    checks.operand("w", w, (F32,))
    require_alike("w", w, **others)
    checks.has_shape("settings", settings, (count,), (F32,))


def _build_sgd(w: Tensor, grad: Tensor, settings: Tensor, out: Any) -> Tensor:
    _require_step(w, settings, 2, grad=grad)
    return OPT_STEP_SGD.node((w, grad, settings), F32, w.shape, out)


def _build_adamw(
    w: Tensor, grad: Tensor, m: Tensor, v: Tensor, settings: Tensor, out: Any
) -> tuple[Tensor, ...]:
    _require_step(w, settings, 7, grad=grad, m=m, v=v)
    targets = out if isinstance(out, tuple) else ()
    # Each may be replaced by its own successor alone.
    w, m, v = (
        x.copy() if any(overlap(x, y) for j, y in enumerate(targets) if j != i) else x
        for i, x in enumerate((w, m, v))
    )
    return OPT_STEP_ADAMW.nodes((w, grad, m, v, settings), [(F32, w.shape)] * 3, out)


def _sgd_reference(node: Tensor, w: Array, grad: Array, settings: Array) -> Array:
    rate, decay = float64(settings)
    return np.asarray(float64(w) * (1 - rate * decay) - rate * float64(grad))


def _adamw_reference(node: Tensor, *sources: Array) -> tuple[Array, Array, Array]:
    w, grad, m, v, (rate, beta1, beta2, eps, decay, unbias1, unbias2) = map(float64, sources)
    m = beta1 * m + (1 - beta1) * grad
    v = beta2 * v + (1 - beta2) * grad * grad
    return w * (1 - rate * decay) - rate * m * unbias1 / (np.sqrt(v * unbias2) + eps), m, v


OPT_STEP_SGD = Op("OPT_STEP_SGD", ("w", "grad", "settings"), _sgd_reference, in_place=("w",))
OPT_STEP_ADAMW = Op(
    "OPT_STEP_ADAMW",
    ("w", "grad", "m", "v", "settings"),
    _adamw_reference,
    in_place=("w", "m", "v"),
)

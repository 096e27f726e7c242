"""CROSS_ENTROPY_LOSS and its gradient."""

import math
from typing import Any

import numpy as np

from backend.eager import call
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.training.rows import require_alike
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T


def cross_entropy_loss(logits: In[T], labels: In[T], *, out: Out[T] = None) -> T:
    """The mean over rows of `-sum(labels * log(soft_max(logits)))`.

    Parameters
    ----------
    logits : f32, f16 or bf16, (..., classes)
        The classes are the last axis, where PyTorch has them second. There must be one.
    labels : like `logits`
        Probabilities, not class numbers.
    out : optional
        Where to write.

    Returns
    -------
    of the type of `logits`, with no axes
    """
    return call(_build_loss, (logits, labels), (), out)


def cross_entropy_loss_back(grad: In[T], logits: In[T], labels: In[T], *, out: Out[T] = None) -> T:
    """The gradient of `cross_entropy_loss`: `(soft_max(logits) - labels) * grad / rows`.

    Parameters
    ----------
    grad : of the type of `logits`, with one element
        The gradient of the loss.
    logits, labels
        As given to `cross_entropy_loss`. As in ggml, and unlike PyTorch, each row of `labels` is
        taken to sum to 1.
    out : optional
        Where to write.

    Returns
    -------
    like `logits`
    """
    return call(_build_gradient, (grad, logits, labels), (), out)


def _require_classes(logits: Tensor, labels: Tensor) -> None:
    require_alike("logits", logits, labels=labels)
    checks.shape_rule("logits", logits, logits.shape[-1] > 0, "it must have a class")


def _build_loss(logits: Tensor, labels: Tensor, out: Any) -> Tensor:
    _require_classes(logits, labels)
    return CROSS_ENTROPY_LOSS.node((logits, labels), logits.dtype, (), out)


def _build_gradient(grad: Tensor, logits: Tensor, labels: Tensor, out: Any) -> Tensor:
    _require_classes(logits, labels)
    checks.operand("grad", grad, (logits.dtype,))
    checks.shape_rule("grad", grad, set(grad.shape) <= {1}, "it must have one element")
    return CROSS_ENTROPY_LOSS_BACK.node((grad, logits, labels), logits.dtype, logits.shape, out)


def log_soft_max(logits: Array) -> Array:
    shifted = float64(logits)
    shifted -= shifted.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _loss_reference(node: Tensor, logits: Array, labels: Array) -> Array:
    total = -(float64(labels) * log_soft_max(logits)).sum()
    return np.asarray(total / math.prod(logits.shape[:-1]))


def _gradient_reference(node: Tensor, grad: Array, logits: Array, labels: Array) -> Array:
    share = float64(grad).reshape(()) / math.prod(logits.shape[:-1])
    return np.asarray((np.exp(log_soft_max(logits)) - float64(labels)) * share)


CROSS_ENTROPY_LOSS = Op("CROSS_ENTROPY_LOSS", ("logits", "labels"), _loss_reference)
CROSS_ENTROPY_LOSS_BACK = Op(
    "CROSS_ENTROPY_LOSS_BACK", ("grad", "logits", "labels"), _gradient_reference
)

"""The float64 formulas that NumPy lacks, and the errors that several rows share."""

import math
from typing import Any

import numpy as np

from backend.ops.elementwise.family import FUNCTION
from backend.quantized import Array

_erfc = np.vectorize(math.erfc, otypes=[np.float64])

# Others may take these as a difference from 1, or look a factor from 0 to 1 up in a table.
NEAR_ONE = FUNCTION._replace(other_terms=lambda x: 1.0)
FADING = FUNCTION._replace(other_terms=lambda x, up=1.0: np.abs(x * up))
STEEP = FADING._replace(steep=True)


def product(x: Any, factor: Any) -> Any:
    """`x * factor`, in which a factor of 0 outweighs an infinity."""
    return np.where(factor == 0, 0.0, x * factor)


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def swish(x: Array, rate: float = 1.0) -> Any:
    return product(x, sigmoid(rate * x))


def gelu(x: Array) -> Any:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its precision far below zero.
    return product(x, sigmoid(2 * math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))


def gelu_quick(x: Array) -> Any:
    return swish(x, 1.702)


def gelu_erf(x: Array) -> Any:
    return product(x, _erfc(-x / math.sqrt(2)) / 2)


def relu(x: Array) -> Any:
    return np.maximum(x, 0)


def elu(x: Array) -> Any:
    return np.where(x > 0, x, np.expm1(x))


def softplus(x: Any) -> Any:
    return np.logaddexp(x, 0)


def hardsigmoid(x: Array) -> Any:
    return np.clip((x + 3) / 6, 0, 1)


def hardswish(x: Array) -> Any:
    return product(x, hardsigmoid(x))


def round_half_away(x: Array) -> Any:
    return np.trunc(x + np.copysign(0.5, x))


def leaky_relu(x: Array, negative_slope: float) -> Any:
    return np.where(x < 0, product(x, negative_slope), x)


def xielu(x: Array, alpha_n: float, alpha_p: float, beta: float, eps: float) -> Any:
    below = alpha_n * np.expm1(np.minimum(x, eps)) + product(x, beta - alpha_n)
    return np.where(x > 0, x * (product(x, alpha_p) + beta), below)


def xielu_terms(x: Array, alpha_n: float, alpha_p: float, beta: float, eps: float) -> Any:
    below = abs(alpha_n) * (np.abs(np.expm1(np.minimum(x, eps))) - x)
    return np.where(x > 0, alpha_p * x * x, below) + np.abs(beta * x)


def swiglu_oai(gate: Array, up: Array, alpha: float, limit: float) -> Any:
    return swish(np.minimum(gate, limit), alpha) * (np.clip(up, -limit, limit) + 1)


def swiglu_clamp(gate: Array, up: Array, limit: float) -> Any:
    return swish(np.minimum(gate, limit)) * np.clip(up, -limit, limit)

"""Ops that work element by element."""

# ruff: noqa: F403, F405
from backend.ops.elementwise.add_id import add_id
from backend.ops.elementwise.parametric import add1, clip, leaky_relu, scale, swiglu_clamp, swiglu_oai, xielu
from backend.ops.elementwise.rows import *

__all__ = ['abs', 'add', 'add1', 'add_id', 'ceil', 'clip', 'cos', 'div', 'elu', 'exp', 'expm1', 'floor', 'geglu', 'geglu_erf', 'geglu_quick', 'gelu', 'gelu_erf', 'gelu_quick', 'hardsigmoid', 'hardswish', 'leaky_relu', 'log', 'mul', 'negative', 'reglu', 'relu', 'round', 'scale', 'sigmoid', 'sign', 'silu', 'sin', 'softplus', 'sqrt', 'square', 'step', 'sub', 'swiglu', 'swiglu_clamp', 'swiglu_oai', 'tanh', 'trunc', 'xielu']

"""Gives `Tensor`'s operators their ops, which are built on it and so cannot be imported there."""

from backend.leaves import exact
from backend.ops.elementwise import abs, add, div, mul, negative, sub
from backend.ops.movement import cast
from backend.ops.products import matmul
from backend.tensor import OPERATORS

OPERATORS.update(add=add, sub=sub, mul=mul, div=div, matmul=matmul, cast=cast, tensor=exact)
OPERATORS.update(abs=abs, negative=negative)

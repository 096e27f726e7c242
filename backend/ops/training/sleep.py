"""SLEEP, with which ggml's tests hold up a device in order to expose missing synchronisation."""

from typing import Any

from backend.dtypes import FLOATS
from backend.eager import call
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.tensor import Tensor
from backend.typing import In, Out, T


def sleep(x: In[T], microseconds: int, *, out: Out[T] = None) -> T:
    """The values of `x`, after a ggml device has been kept busy. `CPU` does not wait.

    Parameters
    ----------
    x : f32, f16 or bf16
    microseconds : int
        From 0 to 2^31 - 1.
    out : optional
        Where to write.

    Returns
    -------
    A copy of `x`, where ggml gives a view.
    """
    return call(_build, (x,), (microseconds,), out)


def _build(x: Tensor, microseconds: Any, out: Any) -> Tensor:
    checks.operand("x", x, FLOATS)
    microseconds = checks.count("microseconds", microseconds, 0, checks.INT32_MAX)
    return SLEEP.node((x,), x.dtype, x.shape, out, microseconds=microseconds)


SLEEP = Op("SLEEP", ("x",), lambda node, x: float64(x))

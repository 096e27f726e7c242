"""Each op as ggml builds it, and the conditions under which it does so without aborting.

The conditions are those that all releases share. The CPU backend claims any type and layout, so
they also cover what its kernels assert.
"""

from backend.devices.ggml.ops import (
    attention,
    elementwise,
    indexing,
    movement,
    products,
    recurrent,
    reduction,
    training,
    window,
)

__all__ = [
    "attention",
    "elementwise",
    "indexing",
    "movement",
    "products",
    "recurrent",
    "reduction",
    "training",
    "window",
]

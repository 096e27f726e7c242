"""Each op in PyTorch's own calls."""

from backend.devices.torch.ops import (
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

"""Gradients, the loss and the optimisers' steps. SIM0 leaves them to the next backend."""

from backend.ops.training.loss import cross_entropy_loss, cross_entropy_loss_back
from backend.ops.training.optimizer import opt_step_adamw, opt_step_sgd
from backend.ops.training.rows import rms_norm_back, sigmoid_back, silu_back, soft_max_back
from backend.ops.training.sleep import sleep
from backend.ops.training.sums import get_rows_back, repeat_back
from backend.ops.training.windows import im2col_back, pool_2d_back

__all__ = [
    "cross_entropy_loss",
    "cross_entropy_loss_back",
    "get_rows_back",
    "im2col_back",
    "opt_step_adamw",
    "opt_step_sgd",
    "pool_2d_back",
    "repeat_back",
    "rms_norm_back",
    "sigmoid_back",
    "silu_back",
    "sleep",
    "soft_max_back",
]

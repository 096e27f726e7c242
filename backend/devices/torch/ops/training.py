"""Gradients, the loss and the optimisers' steps. Narrow types are worked on in f32."""

from collections.abc import Callable

import torch
import torch.nn.functional as F

from backend.devices.torch.common import Params, T, computes
from backend.ops.values import with_rank


def _gradient(forward: Callable[[T], T], x: T, grad: T) -> T:
    with torch.enable_grad():
        leaf = x.detach().float().requires_grad_()
        y = forward(leaf)
        return torch.autograd.grad(y, leaf, grad.float().reshape(y.shape))[0]


def _loss(logits: T, labels: T) -> T:
    rows = (x.float().reshape(-1, x.shape[-1]) for x in (logits, labels))
    return F.cross_entropy(*rows)


computes("SILU_BACK")(lambda p, out, grad, x: torch.ops.aten.silu_backward(grad, x))
computes("SIGMOID_BACK")(lambda p, out, grad, x: _gradient(torch.sigmoid, x, grad))
computes("CROSS_ENTROPY_LOSS")(lambda p, out, logits, labels: _loss(logits, labels))


@computes("RMS_NORM_BACK")
def _rms_norm(p: Params, out: T, grad: T, x: T) -> T:
    return _gradient(lambda x: F.rms_norm(x, x.shape[-1:], eps=p["eps"]), x, grad)


@computes("SOFT_MAX_BACK")
def _soft_max(p: Params, out: T, grad: T, y: T) -> T:
    return (
        torch.ops.aten._softmax_backward_data(grad.float(), y.float(), -1, torch.float32)
        * p["scale"]
    )


@computes("CROSS_ENTROPY_LOSS_BACK")
def _loss_gradient(p: Params, out: T, grad: T, logits: T, labels: T) -> T:
    """Autograd would weigh the softmax by each row's sum of labels."""
    share = grad.float().reshape(()) * logits.shape[-1] / logits.numel()
    return (logits.float().softmax(-1) - labels) * share


@computes("REPEAT_BACK")
def _repeat(p: Params, out: T, grad: T) -> T:
    tile = with_rank(out, grad.ndim).shape
    pairs = [n for size, whole in zip(tile, grad.shape, strict=True) for n in (whole // size, size)]
    return grad.float().reshape(pairs).sum(tuple(range(0, len(pairs), 2)))


@computes("GET_ROWS_BACK")
def _get_rows(p: Params, out: T, grad: T, index: T) -> T:
    return out.zero_().index_add_(0, index, grad.float())


@computes("IM2COL_BACK")
def _im2col(p: Params, out: T, grad: T) -> T:
    window = {name: (int(name != "padding"), *sizes)[-2:] for name, sizes in p.items()}
    return F.fold(grad.flatten(1, -2).mT, (1, *out.shape[2:])[-2:], **window)


@computes("POOL_2D_BACK")
def _pool(p: Params, out: T, grad: T, x: T) -> T:
    """PyTorch's own padding is at most half a kernel."""
    pool, fill = (F.avg_pool2d, 0) if p["average"] else (F.max_pool2d, -torch.inf)
    rows, columns = p["padding"]

    def forward(x: T) -> T:
        padded = F.pad(x.reshape(-1, *x.shape[-2:]), (columns, columns, rows, rows), value=fill)
        return pool(padded, p["kernel_size"], p["stride"])

    return _gradient(forward, x, grad)


@computes("OPT_STEP_SGD")
def _sgd(p: Params, out: T, w: T, grad: T, settings: T) -> T:
    rate, decay = settings.tolist()
    return torch.add(w * (1 - rate * decay), grad, alpha=-rate, out=out)

"""The training family's references against PyTorch's autograd and optimisers."""

import numpy as np
import pytest

import backend

torch = pytest.importorskip("torch")
F = torch.nn.functional


def draw(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-3, 3, shape).astype(np.float32)


def autograd(forward, x):
    """The output of `forward`, a gradient for that, and the gradient that follows for `x`."""
    leaf = torch.from_numpy(x).double().requires_grad_()
    y = forward(leaf)
    grad = draw(*y.shape, seed=1)
    y.backward(torch.from_numpy(grad).double())
    return y.detach().float().numpy(), grad, leaf.grad.numpy()


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("forward", "back"),
    [
        (F.silu, backend.silu_back),
        (torch.sigmoid, backend.sigmoid_back),
        (
            lambda x: F.rms_norm(x, (7,), eps=0.3),
            lambda grad, x: backend.rms_norm_back(grad, x, 0.3),
        ),
        (lambda x: x.repeat(2, 3, 2), lambda grad, x: backend.repeat_back(grad, x.shape)),
        (lambda x: x[[2, 0, 2]], lambda grad, x: backend.get_rows_back(grad, [2, 0, 2], len(x))),
    ],
)
def test_gradients_from_the_input(forward, back):
    x = draw(4, 7)
    _, grad, expected = autograd(forward, x)
    close(back(grad, x), expected)


def test_soft_max_gradient_comes_from_the_output():
    y, grad, expected = autograd(lambda x: (x * 0.3).softmax(-1), draw(4, 7))
    close(backend.soft_max_back(grad, y, scale=0.3), expected)


def test_cross_entropy_is_the_mean_over_every_row():
    logits, labels = draw(2, 3, 7), backend.soft_max(draw(2, 3, 7, seed=2))
    target = torch.from_numpy(labels).double().view(6, 7)
    loss, grad, expected = autograd(lambda x: F.cross_entropy(x.view(6, 7), target), logits)
    close(backend.cross_entropy_loss(logits, labels), loss)
    close(backend.cross_entropy_loss_back(grad, logits, labels), expected)


def test_im2col_gradient_in_two_dimensions_and_one():
    window = {"kernel_size": (2, 3), "stride": (1, 2), "padding": (2, 1), "dilation": (3, 1)}
    x = draw(2, 3, 6, 9)
    _, grad, expected = autograd(lambda x: F.unfold(x, **window).mT.reshape(2, 7, 5, 18), x)
    close(backend.im2col_back(grad, x.shape, **window), expected)
    _, grad, expected = autograd(lambda x: x.unfold(2, 3, 2).transpose(1, 2).flatten(2), x[0])
    close(backend.im2col_back(grad, x[0].shape, 3, stride=2), expected)


@pytest.mark.parametrize(("mode", "pool"), [("max", F.max_pool2d), ("avg", F.avg_pool2d)])
def test_pool_gradient_with_ties(mode, pool):
    window, x = {"kernel_size": (2, 3), "stride": (1, 2), "padding": 1}, draw(2, 6, 9).round()
    _, grad, expected = autograd(lambda x: pool(x, **window), x)
    close(backend.pool_2d_back(grad, x, mode=mode, **window), expected)


def test_optimisers_follow_pytorch_in_place():
    adam, plain, m, v = draw(3, 5), draw(3, 5), np.zeros((3, 5), "f4"), np.zeros((3, 5), "f4")
    theirs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (adam, plain)]
    for step in range(1, 4):
        grad = draw(3, 5, seed=step)
        settings = [0.125, 0.5, 0.75, 0.01, 0.25, 1 / (1 - 0.5**step), 1 / (1 - 0.75**step)]
        backend.opt_step_adamw(adam, grad, m, v, np.float32(settings), out=(adam, m, v))
        backend.opt_step_sgd(plain, grad, np.float32([0.125, 0.25]), out=plain)
    # The optimisers' classes take seconds to import a compiler, so these are their kernels.
    moments = [[torch.zeros(3, 5, dtype=torch.float64)] for _ in range(2)]
    common = {"lr": 0.125, "weight_decay": 0.25, "maximize": False}
    with torch.no_grad():
        for step in range(1, 4):
            grads = [torch.from_numpy(draw(3, 5, seed=step)).double()]
            torch._fused_adamw_(
                theirs[:1],
                grads,
                *moments,
                [],
                [torch.tensor(float(step))],
                beta1=0.5,
                beta2=0.75,
                eps=0.01,
                amsgrad=False,
                **common,
            )
            torch._fused_sgd_(
                theirs[1:],
                grads,
                [],
                momentum=0,
                dampening=0,
                nesterov=False,
                is_first_step=False,
                **common,
            )
    for ours, expected in zip(
        (adam, plain, m, v), (*theirs, *moments[0], *moments[1]), strict=True
    ):
        close(ours, expected.detach().numpy())


def test_refusals_name_their_cause():
    x, settings = draw(4, 7), np.ones(7, "f4")
    with pytest.raises(backend.InvalidValue, match="must divide"):
        backend.repeat_back(x, (3, 7))
    with pytest.raises(backend.InvalidIndex):
        backend.get_rows_back(x, [0, 1, 2, 5], 5)
    with pytest.raises(backend.InvalidValue, match="must fit"):
        backend.pool_2d_back(x, x, 5, 1)
    with pytest.raises(backend.InvalidValue, match="out"):
        backend.opt_step_adamw(x, x, x, x, settings, out=(x.copy(), x, x))
    with pytest.raises(backend.InvalidValue, match="microseconds"):
        backend.sleep(x, -1)

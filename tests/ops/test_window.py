"""The window ops against PyTorch, on the kernels and on the references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backend

torch = pytest.importorskip("torch")
functional = torch.nn.functional


@pytest.fixture(params=["SIM0", "CPU"], autouse=True)
def device(request):
    with backend.using(request.param):
        yield request.param


def noise(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def agrees(actual, function, *arguments, **options):
    given = [torch.from_numpy(x).double() if isinstance(x, np.ndarray) else x for x in arguments]
    expected = function(*given, **options).numpy()
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    assert_allclose(actual, expected, atol=5e-6, rtol=1e-6)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_convolutions_and_their_columns(axes):
    x, weight = noise(2, 3, *(9, 8, 11)[:axes]), noise(4, 3, *(3, 2, 4)[:axes])
    window = (2, 1, 3)[:axes], (1, 3, 0)[:axes], (2, 3, 1)[:axes]
    conv = getattr(functional, f"conv{axes}d")
    y = getattr(backend, f"conv_{axes}d")(x, weight, noise(4), *window)
    agrees(y, conv, x, weight, noise(4), *window)
    rows = backend.im2col(x, weight.shape[2:], *window)
    agrees(np.moveaxis(rows @ weight.reshape(4, -1).T, -1, 1), conv, x, weight, None, *window)


def test_an_empty_filter_gives_zeros():
    y = backend.conv_3d(noise(1, 2, 2, 2, 2), noise(3, 2, 1, 1, 0))
    assert y.shape == (1, 3, 2, 2, 3)
    assert not y.any()


def test_a_depthwise_convolution():
    arguments = noise(2, 3, 9, 20), noise(3, 1, 3, 2), noise(3), (1, 2), (2, 1), (2, 1)
    agrees(backend.conv_2d_dw(*arguments), functional.conv2d, *arguments, groups=3)


@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize(("stride", "padding"), [((1, 2), (0, 1)), ((3, 5), (4, 0))])
def test_transposed_convolutions(axes, stride, padding):
    x, weight = noise(2, 3, *(6, 5)[:axes]), noise(3, 4, *(5, 3)[:axes])
    arguments = x, weight, noise(4), stride[:axes], padding[:axes]
    y = getattr(backend, f"conv_transpose_{axes}d")(*arguments)
    agrees(y, getattr(functional, f"conv_transpose{axes}d"), *arguments)


def test_col2im_is_a_fold():
    x = noise(6, 15)
    y = backend.col2im_1d(x, 3, 2, 1)
    agrees(y[:, None], functional.fold, x.T, (1, 13), (1, 5), 1, (0, 1), (1, 2))


@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("window", [(2,), (3, 2, 1), (7, 3, 3)])
def test_pools(axes, window):
    x = noise(2, 13, 20)
    for kind, options in [("max", {}), ("avg", {}), ("avg", {"count_include_pad": False})]:
        y = getattr(backend, f"{kind}_pool_{axes}d")(x, *window, **options)
        agrees(y, getattr(functional, f"{kind}_pool{axes}d"), x, *window, **options)


@pytest.mark.parametrize("size", [(13, 29), (3, 4), (1, 11)])
@pytest.mark.parametrize(
    ("mode", "flags"),
    [
        ("nearest", {}),
        ("bilinear", {}),
        ("bicubic", {}),
        ("bilinear", {"align_corners": True}),
        ("bicubic", {"align_corners": True}),
        ("bilinear", {"antialias": True}),
    ],
)
def test_interpolation(size, mode, flags):
    x = noise(2, 3, 7, 11)
    y = backend.interpolate(x, size, mode, **flags)
    agrees(y, functional.interpolate, x, size, mode=mode, **flags)


def test_the_nearest_element_is_exact():
    x = np.arange(48, dtype=np.float32)
    assert backend.interpolate(x, 104).tolist() == [i * 48 // 104 for i in range(104)]


def test_the_number_of_images_may_be_an_extent(device):
    x, weight = backend.input("x", (backend.extent("n", 5), 3, 20)), noise(4, 3, 3)
    plan = backend.compile(backend.max_pool_1d(backend.conv_1d(x, weight, noise(4)), 2), device)
    expected = backend.max_pool_1d(backend.conv_1d(noise(2, 3, 20), weight, noise(4)), 2)
    assert_allclose(plan.run(x=noise(2, 3, 20)), expected, atol=1e-6)


X = noise(1, 3, 5, 5)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: backend.conv_2d(X, noise(2, 4, 3, 3)), "3 channels"),
        (lambda: backend.conv_2d(X, noise(2, 3, 7, 3)), "nothing is left"),
        (lambda: backend.conv_2d(X, noise(2, 3, 3, 3), noise(3)), "bias"),
        (lambda: backend.conv_2d(X, noise(2, 3, 3, 3), stride=0), "stride"),
        (lambda: backend.conv_1d(X, noise(2, 3, 3)), "rank must be 3"),
        (lambda: backend.conv_2d_dw(X, noise(3, 3, 3, 3)), "3 channels"),
        (lambda: backend.im2col(X, (1, 2, 3)), "kernel_size"),
        (lambda: backend.col2im_1d(noise(4, 5), 2), "must divide"),
        (lambda: backend.max_pool_2d(X, 6), "nothing is left"),
        (lambda: backend.avg_pool_1d(X, 2, padding=-1), "padding"),
        (lambda: backend.interpolate(X, (9, 9), "area"), "mode"),
        (lambda: backend.interpolate(X, (2, 2), "bicubic", antialias=True), "antialias"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(backend.BackendError, match=cause):
        call()


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_a_bias_is_added_before_a_narrow_result_is_rounded(axes):
    ones = (1,) * axes
    x = np.array([2048, 1], np.float16).reshape(1, 2, *ones)  # f16 has no 2049
    arguments = x, np.ones((1, 2, *ones), np.float16), np.array([-2048], np.float16)
    convolve = getattr(backend, f"conv_{axes}d")
    y = convolve(*arguments)
    assert (y.dtype, y.item()) == (np.float16, 1)
    for dtype in np.float32, np.float16:
        assert convolve(*arguments, out=np.zeros((1, 1, *ones), dtype)).item() == 1


@pytest.mark.parametrize("shape", [(2, 3, 7), (2, 3, 7, 9)])
def test_one_size_is_for_every_axis_of_an_image(shape):
    agrees(backend.interpolate(noise(*shape), 4), functional.interpolate, noise(*shape), 4)


def test_col2im_takes_scattered_rows():
    x = noise(12, 7).T
    assert (backend.col2im_1d(x, 3, 2) == backend.col2im_1d(x.copy(), 3, 2)).all()

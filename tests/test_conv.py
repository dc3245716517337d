import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax.ops import forms, maps
from capsjax.ops.conv import conv2d
from capsjax.ops.windows import Window, extract_windows

from helpers import assert_close, normal, with_gradients


def random_case(seed):
    random = np.random.default_rng(seed)
    size, stride = int(random.integers(1, 6)), int(random.integers(1, 4))
    height, width = random.integers(size, 14, 2).tolist()
    return height, width, Window(size, stride, str(random.choice(["SAME", "VALID"])))


CASES = [(8, 8, Window()), (16, 16, Window(stride=2)), (1, 2, Window()), (33, 47, Window(3, 2))]
CASES += [(20, 20, Window(9, 2, "VALID"))]


@pytest.mark.parametrize("form", ["windows", "winograd"])
@pytest.mark.parametrize(("height", "width", "window"), CASES + [random_case(n) for n in range(6)])
def test_every_form_matches_lax(form, height, width, window):
    def plain(x, kernel):
        strides, layout = (window.stride,) * 2, ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, strides, window.padding, None, None, layout)

    x, kernel = normal(0, 2, height, width, 3), normal(1, window.size, window.size, 3, 5)
    with capsjax.use_forms(conv=form):
        actual = with_gradients(lambda x, kernel: conv2d(x, kernel, window), x, kernel)
    assert_close(actual, with_gradients(plain, x, kernel))


def test_windows_keep_their_axes():
    grid = 10 * jnp.arange(5)[:, None] + jnp.arange(7)
    windows = extract_windows(grid[None], Window(3, 2, "VALID"))
    assert windows.shape == (1, 2, 3, 9)
    assert windows[0, 1, 2].tolist() == [24, 25, 26, 34, 35, 36, 44, 45, 46]


def test_a_map_smaller_than_the_window_names_the_smallest_side():
    with pytest.raises(capsjax.InputError, match="smallest side is 3"):
        extract_windows(jnp.zeros((1, 2, 9, 1)), Window(padding="VALID"))


@pytest.mark.parametrize(
    ("backend", "dtype", "form"),
    [("cpu", "float32", "winograd"), ("cpu", "bfloat16", "windows"), ("gpu", "float32", "lax")],
)
def test_winograd_is_for_full_precision_on_a_cpu(backend, dtype, form):
    with capsjax.use_forms(backend=backend):
        assert forms.conv_form(8, 256, Window(), dtype) == form


def test_an_override_reaches_a_function_that_is_already_compiled():
    convolve = jax.jit(lambda x, kernel: conv2d(x, kernel, Window()))
    arguments = normal(0, 1, 4, 4, 2), normal(1, 3, 3, 2, 2)
    for form in ("lax", "windows", "lax"):
        with capsjax.use_forms(conv=form):
            assert ("stablehlo.convolution" in convolve.lower(*arguments).as_text()) == (
                form == "lax"
            )


@pytest.mark.parametrize("size", [(3, 11), (8, 2)])
def test_padding_and_resizing_match_jax(size):
    x = normal(0, 2, 5, 7, 3)
    assert_close(maps.resize(x, *size), jax.image.resize(x, (2, *size, 3), "linear"))
    pads = [(0, 0), size, (0, 1), (0, 0)]
    assert_close(maps.repeat_edges(x, *pads[1:3]), np.pad(x, pads, "edge"), 0)

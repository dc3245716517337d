import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax.ops import forms, maps
from capsjax.ops.conv import convolve, convolve_transposed
from capsjax.ops.windows import Window, extract_windows, fold_windows

from helpers import assert_close, normal, with_gradients


def random_case(seed):
    random = np.random.default_rng(seed)
    size, stride = int(random.integers(1, 6)), int(random.integers(1, 4))
    height, width = random.integers(size, 14, 2).tolist()
    return height, width, Window(size, stride, str(random.choice(["SAME", "VALID"])))


CASES = [(8, 8, Window()), (16, 16, Window(stride=2)), (1, 2, Window()), (33, 47, Window(3, 2))]
CASES += [(20, 20, Window(9, 2, "VALID"))]


SHAPED = [
    ((7, 9), Window((3, 2), (1, 2), [(2, 0), (1, 3)])),
    ((5, 6), Window(3, 2, 1)),
    ((9,), Window(4, 3, [(0, 2)], axes=1)),
    ((4, 5, 6), Window((2, 3, 3), (1, 2, 2), axes=3)),
]


def lax_convolution(x, kernel, window):
    """Flax's layer reads sizes, strides and padding in the ways that ours should."""
    layer = nn.Conv(
        kernel.shape[-1], kernel.shape[:-2], window.stride, window.padding, use_bias=False
    )
    return layer.apply({"params": {"kernel": kernel}}, x)


@pytest.mark.parametrize(
    ("sides", "window"),
    [(x[:2], x[2]) for x in CASES + [random_case(n) for n in range(6)]] + SHAPED,
)
def test_every_form_matches_lax(sides, window):
    arguments = normal(0, 2, *sides, 3), normal(1, *window.sizes, 3, 5)
    expected = with_gradients(functools.partial(lax_convolution, window=window), *arguments)
    for form in ("lax", "windows", "winograd"):  # The kernels have tests of their own.
        with capsjax.use_forms(conv=form):
            actual = with_gradients(functools.partial(convolve, window=window), *arguments)
        assert_close(actual, expected)


@pytest.mark.parametrize(("sides", "window"), SHAPED)
def test_folding_windows_by_addition_is_the_transpose_of_extracting_them(sides, window):
    x = normal(0, 2, *sides, 3)
    windows, pull_back = jax.vjp(jax.jit(lambda x: extract_windows(x, window)), x)
    values = normal(1, *windows.shape)
    folded = jax.jit(lambda x: fold_windows(x, window, jnp.add, 0))(values)
    slides = window.slides(sides)
    # The fold ends with the last window, which may fall short of the padding.
    folded = np.pad(folded, [(0, 0), *((0, slide.stride) for slide in slides), (0, 0)])
    inside = (slice(slide.before, slide.before + slide.extent) for slide in slides)
    assert_close(folded[:, *inside], pull_back(values)[0])


@pytest.mark.parametrize(("size", "stride"), [((4, 1), (2, 3)), ((2, 5), (1, 2))])
def test_a_transposed_convolution_may_differ_by_axis(size, stride):
    arguments = normal(0, 2, 3, 4, 3), normal(1, *size, 3, 5)
    assert_close(
        with_gradients(lambda x, w: convolve_transposed(x, w, Window(size, stride)), *arguments),
        with_gradients(lambda x, w: jax.lax.conv_transpose(x, w, stride, "SAME"), *arguments),
    )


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
    compiled = jax.jit(lambda x, kernel: convolve(x, kernel, Window()))
    arguments = normal(0, 1, 4, 4, 2), normal(1, 3, 3, 2, 2)
    for form in ("lax", "windows", "lax"):
        with capsjax.use_forms(conv=form):
            assert ("stablehlo.convolution" in compiled.lower(*arguments).as_text()) == (
                form == "lax"
            )


@pytest.mark.parametrize("size", [(3, 11), (8, 2)])
def test_padding_and_resizing_match_jax(size):
    x = normal(0, 2, 5, 7, 3)
    assert_close(maps.resize(x, *size), jax.image.resize(x, (2, *size, 3), "linear"))
    pads = [(0, 0), size, (0, 1), (0, 0)]
    assert_close(maps.repeat_edges(x, *pads[1:3]), np.pad(x, pads, "edge"), 0)

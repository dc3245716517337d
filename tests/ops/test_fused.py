"""The kernels that do not route, against plain versions written from the equations."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import test_conv
from scipy import special

import capsjax
from capsjax.layers.norm import batch_norm
from capsjax.ops import forms, transformer
from capsjax.ops.activation import Activation
from capsjax.ops.conv import convolve
from capsjax.ops.windows import Window

from helpers import assert_close, normal, slow_then_thorough, with_gradients, with_kernels

pytestmark = with_kernels


def assert_runs(kernel, function, *arguments):
    assert f"@capsjax_{kernel}_" in jax.jit(function).lower(*arguments).as_text()


def compare_convolution(shape, outputs, window):
    arguments = normal(0, *shape), normal(1, *window.sizes, shape[-1], outputs, scale=0.3)
    plain = functools.partial(test_conv.lax_convolution, window=window)
    with capsjax.use_forms(conv="fused"):
        fused = functools.partial(convolve, window=window)
        assert_runs("convolve", fused, *arguments)
        assert_close(with_gradients(fused, *arguments), with_gradients(plain, *arguments), 2e-5)


def test_convolution():
    compare_convolution((7, 8, 7, 19), 37, Window())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "outputs", "window"),
    [
        ((70, 8, 8, 3), 5, Window()),
        ((2, 4, 4, 150), 70, Window()),
        ((2, 20, 11, 3), 5, Window(9, 2, "VALID")),
        ((2, 7, 9, 3), 5, Window((3, 2), (1, 2), [(4, 0), (1, 3)])),
        ((2, 7, 6, 29, 17), 18, Window(axes=3)),
    ],
)
def test_convolution_in_parts_with_strides_and_of_volumes(shape, outputs, window):
    compare_convolution(shape, outputs, window)


@pytest.mark.parametrize("seed", slow_then_thorough(range(24), slow=2))
def test_random_convolutions(seed):
    random, axes = np.random.default_rng(seed), 2 + seed % 2
    sizes, strides = random.integers(1, 6, axes), [*random.integers(1, 4, 2).tolist(), 1][:axes]
    pads = [tuple(x) for x in random.integers(0, 5, (axes, 2)).tolist()]
    sides, (batch, inputs, outputs) = random.integers(sizes, 12), random.integers(1, [4, 40, 40])
    window = Window(sizes.tolist(), strides, pads, axes)
    compare_convolution((int(batch), *sides.tolist(), int(inputs)), int(outputs), window)


class Normed(nn.Module):
    then: Activation
    is_plain: bool

    @nn.compact
    def __call__(self, x, train):
        if not self.is_plain:
            return batch_norm(x, train, None, self.then)
        x = self.then.gain * nn.BatchNorm(not train, momentum=0.9, name="norm")(x)
        x = jnp.maximum(x, 0) if self.then.relu else x
        if not self.then.dim:
            return x
        s = x.reshape(*x.shape[:-1], self.then.dim, -1)
        squared = (s * s).sum(-2, keepdims=True) + 1e-20
        return (s * jnp.sqrt(squared) / (1 + squared)).reshape(x.shape)


def compare_activation(shape, then, train):
    x, first = 1 + normal(0, *shape), jnp.ones(shape[-1])
    params = {"norm": {"scale": 1 + normal(1, len(first)), "bias": normal(2, len(first))}}
    statistics = {"norm": {"mean": first, "var": 2 * first}}

    def run(is_plain, params, x):
        variables = {"params": params, "batch_stats": statistics}
        return Normed(then, is_plain).apply(variables, x, train, mutable=["batch_stats"])

    fused, plain = (functools.partial(run, x) for x in (False, True))
    with capsjax.use_forms(conv="fused"):
        assert_runs("activate", fused, params, x)
        assert_close(with_gradients(fused, params, x), with_gradients(plain, params, x), 5e-5)


@pytest.mark.parametrize(
    ("shape", "then", "train"),
    [
        ((3, 5, 7, 96), Activation(True, 3, 0.5), True),
        ((700, 11, 32), Activation(), True),
        ((2, 3, 4, 5, 16), Activation(True), False),
        ((9, 24), Activation(False, 2), False),
    ],
)
def test_the_norm_relu_and_squash(shape, then, train):
    compare_activation(shape, then, train)


def test_a_fused_squash_keeps_zeros_and_does_not_hide_a_nan():
    x = np.zeros((2, 32), np.float32)
    x[1, 0] = np.nan
    with capsjax.use_forms(conv="fused"):
        y, (gradient,) = with_gradients(Activation(True, 2), x)
    assert not y[0].any() and not gradient[0].any()
    assert np.isnan(y[1]).nonzero()[0].tolist() == [0, 16]


def compare_dense(rows, inputs, outputs, gelu, rounds=False):
    arguments = normal(0, 2, rows, inputs), normal(1, inputs, outputs), normal(2, outputs)
    x, weights = (np.array(x.astype(jnp.bfloat16) if rounds else x, float) for x in arguments[:2])
    expected = x @ weights + np.array(arguments[2])
    expected *= special.ndtr(expected) if gelu else 1
    dense = functools.partial(transformer.dense, gelu=gelu)
    with capsjax.use_forms(conv="fused"), forms.rounding(rounds):
        assert_runs("dense", dense, *arguments)
        assert_close(jax.jit(dense)(*arguments), expected, 2e-6)


def compare_attention(*shape):
    arguments = queries, keys, values = [np.array(normal(n, *shape, scale=2)) for n in range(3)]
    shares = special.softmax(np.einsum("bqhd,bkhd->bhqk", queries, keys) / shape[-1] ** 0.5, -1)
    with capsjax.use_forms(conv="fused"):
        assert_runs("attend", transformer.attend, *arguments)
        expected = np.einsum("bhqk,bkhd->bqhd", shares, values)
        assert_close(jax.jit(transformer.attend)(*arguments), expected)


@pytest.mark.parametrize("seed", range(4))
def test_a_transformers_products(seed):
    rows, inputs, outputs, tokens, width = np.random.default_rng(seed).integers(1, 150, 5).tolist()
    compare_dense(rows, inputs, outputs, gelu=bool(seed % 2))
    if forms.multiplies_in_bfloat16():
        compare_dense(rows, inputs, outputs, gelu=bool(seed % 2), rounds=True)
    compare_attention(2, tokens, 1 + seed, width)


def test_a_transformers_gradients_are_those_of_the_array_form():
    def layer(x, weights, bias):
        y = transformer.dense(x, weights, bias, gelu=True).reshape(2, 5, 2, 3)
        return transformer.attend(y, 2 * y, -y)

    arguments, results = (normal(0, 2, 5, 4), normal(1, 4, 6), normal(2, 6)), []
    for form in ("fused", "lax"):
        with capsjax.use_forms(conv=form):
            results.append(with_gradients(layer, *arguments))
    assert_close(*results)

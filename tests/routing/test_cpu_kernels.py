"""The fused kernels against the equations, and under all that JAX can do to a function."""

import functools
import os
import platform
import shutil
import subprocess

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
import test_conv

import capsjax
from capsjax.ops import forms
from capsjax.ops.conv import convolve
from capsjax.ops.native import calls, compiler
from capsjax.ops.windows import Window

from comparisons import (
    compare_conv,
    compare_dense,
    compare_transposed,
    compare_windowed,
    compare_with_coordinates,
    random_options,
)
from helpers import ROOT, assert_close, normal, python, slow_then_thorough, with_gradients

pytestmark = pytest.mark.skipif(
    jax.default_backend() != "cpu" or not shutil.which("c++"), reason="they need a CPU and c++"
)
FUSED = [{"routing": "fused"}]


def test_dense_votes():
    compare_dense(19, 131, 3, 3, 5, FUSED, iterations=3)


def test_convolutional_votes_of_a_small_batch_in_strips():
    compare_conv((2, 5, 3, 5, 2), 3, 4, FUSED, rule="dynamic3d", leaky=True)


@pytest.mark.slow
def test_em_on_matrices_in_windows():
    compare_windowed((2, 4, 5, 2, 4), 3, 4, FUSED, rule="em", matrices=True, stride=2)


CASES = {
    "dense em": lambda: compare_dense(3, 9, 4, 3, 5, FUSED, rule="em", iterations=3, leaky=True),
    "convolutional em": lambda: compare_conv((2, 3, 4, 3, 2), 3, 4, FUSED, rule="em"),
    "coordinates": lambda: compare_with_coordinates(FUSED),
    "windowed": lambda: compare_windowed(
        (2, 4, 3, 2, 3), 3, 4, FUSED, rule="dynamic3d", stop_gradients=True
    ),
    "transposed": lambda: compare_transposed(
        (2, 3, 2, 3, 2), 2, 4, FUSED, rule="optim", kernel_size=4, stride=2
    ),
    "stored": lambda: compare_transposed((1, 2, 3, 2, 2), 2, 16, FUSED, rule="inverted", stride=3),
    "recomputed": lambda: compare_dense(35, 9, 4, 3, 5, [FUSED[0] | {"tile_size": 1}]),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_other_kinds_of_votes(case):
    CASES[case]()


@pytest.mark.parametrize("seed", slow_then_thorough(range(12)))
def test_random_sizes(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers([1, 1, 1, 1, 2], [40, 40, 10, 30, 30]).tolist()
    compare_dense(*sizes, FUSED, **random_options(seed))
    size, stride, parents, dim = random.integers([1, 1, 1, 2], [4, 3, 9, 12]).tolist()
    shape = random.integers([1, size, size, 1, 1], [20, 7, 5, 8, 8]).tolist()
    geometry = {"kernel_size": size, "stride": stride, "padding": ["SAME", "VALID"][seed % 2]}
    compare_conv(shape, parents, dim, FUSED, **geometry, **random_options(seed + 5))


def compare_convolution(shape, outputs, window):
    arguments = normal(0, *shape), normal(1, *window.sizes, shape[-1], outputs, scale=0.3)
    plain = functools.partial(test_conv.lax_convolution, window=window)
    with capsjax.use_forms(conv="fused"):
        fused = functools.partial(convolve, window=window)
        assert "capsjax_convolve" in jax.jit(fused).lower(*arguments).as_text()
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
    ],
)
def test_convolution_in_parts_and_with_strides(shape, outputs, window):
    compare_convolution(shape, outputs, window)


@pytest.mark.parametrize("shape", [(2, 16, 300), (1, 300, 16), (3, 70, 131), (1, 1, 5)])
def test_swapping_axes(shape):
    x = normal(0, *shape)
    np.testing.assert_array_equal(calls.swap_axes(x), x.mT)


LAYER, CHILDREN = capsjax.DenseCaps(3, 5, use_bias=True), normal(0, 4, 131, 3, scale=0.5)
WEIGHTS = {"params": {"transforms": normal(1, 3, 5, 3, 131, scale=0.1), "bias": normal(2, 3, 5)}}


def loss(weights, children):
    return jnp.square(LAYER.apply(weights, children).activations).sum()


def gradient(weights, children):
    return jax.grad(loss, (0, 1))(weights, children)


def for_each(function, mapping=jax.vmap):
    return lambda w, x: mapping(lambda x: function(w, x))(x[None])


def exported(weights, children):
    export = jax.export.export(jax.jit(lambda *x: gradient(*x)))(weights, children)
    return jax.export.deserialize(export.serialize()).call(weights, children)


TRANSFORMS = {
    "jvp": lambda *x: jax.jvp(loss, x, x),
    "vmap of grad": for_each(gradient),
    "grad of vmap": jax.grad(lambda *x: for_each(loss)(*x).sum()),
    "jvp of grad": lambda *x: jax.jvp(gradient, x, x),
    "grad of grad": jax.grad(lambda *x: jnp.square(gradient(*x)[1]).sum()),
    "remat": lambda *x: jax.grad(jax.checkpoint(lambda *x: loss(*x)))(*x),
    "export": exported,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_layer_can_still_be_transformed(name):
    results = []
    for form in ("fused", "stored"):
        with capsjax.use_forms(routing=form):
            results.append(jax.jit(TRANSFORMS[name])(WEIGHTS, CHILDREN))
    assert_close(*results)


def test_a_layer_runs_without_jit_and_under_pmap():
    with capsjax.use_forms(routing="fused"):
        expected = jax.jit(gradient)(WEIGHTS, CHILDREN)
        assert_close(gradient(WEIGHTS, CHILDREN), expected)
        mapped = for_each(gradient, jax.pmap)(WEIGHTS, CHILDREN)
    assert_close(jax.tree.map(lambda x: x[0], mapped), expected)


def calls_kernels(function, *arguments, platform="cpu"):
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,))
    return "custom_call @capsjax_" in lowered.as_text()


@pytest.fixture
def every_size_is_worth_it(monkeypatch):
    monkeypatch.setattr(forms, "_FEWEST_PRODUCTS_TO_FUSE", 1)


@pytest.mark.usefixtures("every_size_is_worth_it")
def test_kernels_are_the_default_wherever_they_can_run(monkeypatch):
    def in_type(dtype):
        return lambda *x: LAYER.clone(dtype=dtype).apply(*x).poses

    assert calls_kernels(in_type(None), WEIGHTS, CHILDREN)
    assert not calls_kernels(in_type(None), WEIGHTS, CHILDREN, platform="cuda")
    assert not calls_kernels(in_type(jnp.bfloat16), WEIGHTS, CHILDREN)
    spec, mesh = jax.sharding.PartitionSpec, jax.sharding.Mesh(jax.devices()[:1], ["x"])
    spread = jax.shard_map(
        in_type(None), mesh=mesh, in_specs=(spec(), spec("x")), out_specs=spec("x")
    )
    assert not calls_kernels(spread, WEIGHTS, CHILDREN)
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not calls_kernels(in_type(None), WEIGHTS, CHILDREN)


def test_asking_for_shapes_compiles_nothing(monkeypatch):
    assert not compiler.why_unusable()
    monkeypatch.setattr(compiler, "target", None)
    with capsjax.use_forms(routing="fused"):
        assert jax.eval_shape(LAYER.apply, WEIGHTS, CHILDREN).poses.shape == (4, 3, 5)


@pytest.mark.slow
@pytest.mark.usefixtures("every_size_is_worth_it")
def test_a_layer_still_converts_to_onnx():
    jax2onnx = pytest.importorskip("jax2onnx")
    graph = jax2onnx.to_onnx(lambda x: LAYER.apply(WEIGHTS, x).poses, [CHILDREN.shape]).graph
    assert [side.dim_value for side in graph.output[0].type.tensor_type.shape.dim] == [4, 3, 5]


@pytest.mark.parametrize(
    ("fields", "choice", "environment", "reason"),
    [
        ({"rule": "random"}, {}, {}, 'the rule "random" has no kernel'),
        ({"dtype": jnp.bfloat16}, {}, {}, "float32 arrays, not bfloat16"),
        ({}, {"backend": "tpu"}, {}, "for a CPU or an Nvidia GPU"),
        ({}, {"backend": "gpu"}, {"CXX": "none"}, "no C.. compiler called none"),
        ({}, {}, {"CXX": "no-such-compiler"}, "no C.. compiler called no-such-compiler"),
        ({}, {}, {"CXXFLAGS": "--no-such-flag"}, "cannot compile a kernel .*no-such-flag"),
    ],
)
def test_asking_for_a_kernel_that_there_is_not(fields, choice, environment, reason, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with (
        capsjax.use_forms(routing="fused", **choice),
        pytest.raises(capsjax.InputError, match=reason),
    ):
        LAYER.clone(**fields).apply(WEIGHTS, CHILDREN)


def all_kernels():
    """The kernels of the quick tests, each with enough work for several threads."""
    layers = [
        (LAYER, (40, 131, 3)),
        (capsjax.ConvCaps(3, 4, "dynamic3d", 2, leaky=True), (20, 5, 3, 5, 2)),
        (
            capsjax.ConvCaps(3, 4, "em", 2, matrices=True, stride=2, votes="windowed"),
            (3, 4, 5, 2, 4),
        ),
    ]
    results = []
    with capsjax.use_forms(routing="fused", conv="fused"):
        for layer, shape in layers:
            children = normal(0, *shape, scale=0.5)
            shapes = jax.eval_shape(layer.init, jax.random.key(0), children)
            weights = jax.tree.map(lambda x: normal(1, *x.shape, scale=0.2), shapes)
            results.append(with_gradients(lambda *x, f=layer.apply: f(*x)[:2], weights, children))
        arguments = normal(0, 70, 8, 7, 19), normal(1, 3, 3, 19, 37)
        results.append(with_gradients(functools.partial(convolve, window=Window()), *arguments))
    return jax.tree.leaves(results)


@pytest.mark.slow
def test_the_number_of_threads_changes_no_bit(monkeypatch):
    expected = all_kernels()
    monkeypatch.setattr(calls, "threads", lambda: 1)
    for ours, theirs in zip(all_kernels(), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are for x86")
@pytest.mark.parametrize(("flags", "lanes"), [("-march=x86-64", 4), ("-mno-avx512f", 8)])
def test_narrower_vectors(flags, lanes, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", flags)
    assert compiler.compiler().lanes <= lanes
    test_convolutional_votes_of_a_small_batch_in_strips()


@pytest.mark.thorough
def test_under_the_sanitizers(monkeypatch):
    """Without `jit` each buffer is an allocation of its own, whose bounds are then watched."""
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}.so"], text=True).strip()
        for name in ("libasan", "libstdc++")
    ]
    if not all(map(os.path.isabs, runtimes)):
        pytest.skip("the compiler has no address sanitizer")
    monkeypatch.setenv("CXXFLAGS", "-O0 -fsanitize=address,undefined -fno-sanitize-recover=all")
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0:alloc_dealloc_mismatch=0")
    script = """
import os, jax, test_cpu_kernels
del os.environ["LD_PRELOAD"]  # The compiler need not be watched.
with jax.disable_jit():
    print(all(jax.numpy.isfinite(x).all() for x in test_cpu_kernels.all_kernels()))
"""
    monkeypatch.setenv("LD_PRELOAD", " ".join(runtimes))
    assert python("-c", script, cwd=ROOT).stdout == "True\n"

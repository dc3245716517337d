"""The fused kernels against the equations, and under all that JAX can do to a function."""

import functools
import os
import subprocess

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax.ops import forms, transformer
from capsjax.ops.activation import Activation
from capsjax.ops.conv import convolve
from capsjax.ops.native import calls, compiler
from capsjax.ops.native.library import Library
from capsjax.ops.windows import Window

from comparisons import (
    compare_conv,
    compare_dense,
    compare_transposed,
    compare_windowed,
    compare_with_coordinates,
    random_options,
)
from helpers import (
    ROOT,
    assert_close,
    normal,
    python,
    slow_then_thorough,
    with_gradients,
    with_kernels,
)

pytestmark = with_kernels
FUSED = [{"routing": "fused"}]


def test_dense_votes():
    compare_dense(19, 131, 3, 3, 5, FUSED, iterations=3)


@pytest.mark.parametrize(("batch", "children"), [(2, 37), (1, 3)])
def test_dense_votes_of_few_examples(batch, children):
    compare_dense(batch, children, 3, 3, 5, FUSED, iterations=3, leaky=True)
    with capsjax.use_forms(routing="fused"):
        program = jax.jit(LAYER.apply).lower(WEIGHTS, CHILDREN[:batch]).as_text()
    assert "@capsjax_vote_" in program


def test_convolutional_votes_of_a_small_batch_in_strips():
    compare_conv((2, 5, 3, 5, 2), 3, 4, FUSED, rule="dynamic3d", leaky=True)


@pytest.mark.slow
def test_em_on_matrices_in_windows():
    compare_windowed((2, 4, 5, 2, 4), 3, 4, FUSED, rule="em", matrices=True, stride=2)


CASES = {
    "dense em": lambda: compare_dense(3, 9, 4, 3, 5, FUSED, rule="em", iterations=3, leaky=True),
    "dense em, of many": lambda: compare_dense(9, 9, 4, 3, 5, FUSED, rule="em"),
    "votes made twice": lambda: compare_dense(9, 11, 2, 41, 26, FUSED),
    "few, in parts": lambda: compare_dense(2, 270, 2, 31, 16, FUSED),
    "convolutional em": lambda: compare_conv((2, 3, 4, 3, 2), 3, 4, FUSED, rule="em"),
    "coordinates": lambda: compare_with_coordinates(FUSED),
    "windowed": lambda: compare_windowed(
        (2, 4, 3, 2, 3), 3, 4, FUSED, rule="dynamic3d", stop_gradients=True
    ),
    "transposed": lambda: compare_transposed(
        (2, 3, 2, 3, 2), 2, 4, FUSED, rule="optim", kernel_size=4, stride=2
    ),
    "stored": lambda: compare_conv((1, 2, 3, 2, 8), 2, 16, FUSED, rule="inverted"),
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
    monkeypatch.setattr(Library, "start", None)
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
        (LAYER, (2, 131, 3)),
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
        volume = functools.partial(convolve, window=Window(3, (2, 1, 1), axes=3))
        results.append(with_gradients(volume, normal(0, 2, 7, 5, 9, 3), normal(1, 3, 3, 3, 3, 5)))
        results.append(with_gradients(Activation(True, 2), normal(0, 3000, 32)))
        tokens = transformer.dense(normal(0, 2, 33, 21), normal(1, 21, 70), normal(2, 70), True)
        results.append(transformer.attend(*[tokens.reshape(2, 33, 2, 35)] * 3))
    return jax.tree.leaves(results)


@pytest.mark.slow
def test_the_number_of_threads_changes_no_bit(monkeypatch):
    expected = all_kernels()
    monkeypatch.setattr(calls, "threads", lambda: 1)
    for ours, theirs in zip(all_kernels(), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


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
import os, jax, capsjax, test_cpu_kernels, helpers
del os.environ["LD_PRELOAD"]  # The compiler need not be watched.
capsjax.ops.trials.proofs.trial = helpers.pass_untried
with jax.disable_jit():
    print(all(jax.numpy.isfinite(x).all() for x in test_cpu_kernels.all_kernels()))
"""
    monkeypatch.setenv("LD_PRELOAD", " ".join(runtimes))
    assert python("-c", script, cwd=ROOT).stdout == "True\n"

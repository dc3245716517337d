"""The CUDA kernels on CPU threads, against the equations; and compiled for real cards."""

import dataclasses
import math
import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_cpu_kernels import CHILDREN, LAYER, TRANSFORMS, WEIGHTS, for_each, gradient
from test_padded_children import compare_maps, compare_with_each_alone

import capsjax
from capsjax.bench.routing import Workload
from capsjax.ops import forms
from capsjax.ops.cuda import launches, nvrtc
from capsjax.routing.capsules import Sizes
from capsjax.routing.kernels.cuda.blocks import Formed, FormedBackward

import emulated_gpu
from comparisons import (
    compare_conv,
    compare_dense,
    compare_transposed,
    compare_windowed,
    compare_with_coordinates,
    random_options,
)
from helpers import assert_close, python, slow_then_thorough

pytestmark = emulated_gpu.needed
FUSED = [{"routing": "fused", "backend": "gpu"}]


@pytest.fixture
def gpu():
    with emulated_gpu.running():
        yield


def test_dense_votes(gpu):
    assert Formed.of(19, Sizes(53, 4, 3, 8), 1).parts == 2
    compare_dense(19, 53, 4, 3, 8, FUSED, iterations=3)


def test_convolutional_votes(gpu):
    compare_conv((2, 5, 3, 5, 2), 3, 4, FUSED, leaky=True)


def dense_in_parts_both_ways():
    assert FormedBackward.of(70, Sizes(5, 2, 7, 11), 1)[1:3] == (2, 2)
    compare_dense(70, 5, 2, 7, 11, FUSED, rule="sharp", leaky=True)


CASES = {
    "dense em": lambda: compare_dense(3, 9, 4, 3, 5, FUSED, rule="em", iterations=3, leaky=True),
    "in parts": dense_in_parts_both_ways,
    "more parents than a block": lambda: compare_dense(5, 3, 2, 131, 9, FUSED, leaky=True),
    "convolutional em": lambda: compare_conv((2, 3, 4, 3, 2), 3, 4, FUSED, rule="em"),
    "windowed": lambda: compare_windowed(
        (2, 4, 3, 2, 3), 3, 4, FUSED, rule="dynamic3d", stop_gradients=True
    ),
    "matrices": lambda: compare_windowed(
        (2, 4, 5, 2, 4), 3, 4, FUSED, rule="em", matrices=True, stride=2
    ),
    "transposed": lambda: compare_transposed(
        (2, 3, 2, 3, 2), 2, 4, FUSED, rule="optim", kernel_size=4, stride=2
    ),
    "volume": lambda: compare_conv((1, 3, 4, 3, 2, 3), 2, 4, FUSED, rule="dynamic3d", stride=2),
}
RARER_CASES = {
    "coordinates": lambda: compare_with_coordinates(FUSED),
    "recomputed": lambda: compare_dense(5, 9, 4, 3, 5, [FUSED[0] | {"tile_size": 60}]),
    "many parents": lambda: compare_dense(3, 3, 2, 120, 16, FUSED, rule="inverted"),
    "more parents in em": lambda: compare_dense(2, 6, 2, 261, 2, FUSED, rule="em"),
    "many passes": lambda: compare_dense(2, 3, 2, 3, 4, FUSED, iterations=9),
    "long children": lambda: compare_conv((1, 3, 2, 2, 34), 3, 4, FUSED, kernel_size=2),
    "too wide to be vote-free": lambda: compare_conv((1, 2, 1, 80, 1), 90, 2, FUSED, kernel_size=1),
    "matrices by agreement": lambda: compare_dense(3, 4, 9, 3, 9, FUSED, matrices=True),
}


@pytest.mark.parametrize("case", slow_then_thorough(CASES | RARER_CASES, len(CASES)))
def test_the_other_kinds_of_votes(gpu, case):
    (CASES | RARER_CASES)[case]()


@pytest.mark.parametrize("seed", slow_then_thorough(range(16)))
def test_random_sizes(gpu, seed):
    random = np.random.default_rng(seed)
    sizes = random.integers([1, 1, 1, 1, 2], [40, 60, 14, 20, 20]).tolist()
    compare_dense(*sizes, FUSED, **random_options(seed))
    size, stride, parents, dim = random.integers([1, 1, 1, 2], [4, 3, 9, 12]).tolist()
    shape = random.integers([1, size, size, 1, 1], [4, 6, 5, 8, 8]).tolist()
    geometry = {"kernel_size": size, "stride": stride, "padding": ["SAME", "VALID"][seed % 2]}
    compare_conv(shape, parents, dim, FUSED, **geometry, **random_options(seed + 5))


@pytest.mark.slow
def test_padded_children_change_nothing(gpu):
    compare_with_each_alone(capsjax.DenseCaps(3, 4, "vb", 2), (9, 4), [(4,), (9,)], FUSED)
    compare_maps("dynamic3d", "3d", FUSED)


def in_form(form, function):
    with capsjax.use_forms(routing=form, backend="gpu"):
        return jax.jit(function)(WEIGHTS, CHILDREN)


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_layer_can_still_be_transformed(gpu, name):
    assert_close(in_form("fused", TRANSFORMS[name]), in_form("stored", TRANSFORMS[name]))


@pytest.mark.slow
def test_every_run_gives_the_same_bits_also_without_jit_and_under_pmap(gpu):
    first = in_form("fused", gradient)
    jax.tree.map(np.testing.assert_array_equal, in_form("fused", gradient), first)
    with capsjax.use_forms(**FUSED[0]):
        assert_close(gradient(WEIGHTS, CHILDREN), first)
        mapped = for_each(gradient, jax.pmap)(WEIGHTS, CHILDREN)
    assert_close(jax.tree.map(lambda x: x[0], mapped), first)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_rounds_the_inputs_and_not_the_sums(gpu, dtype):
    def lengths(dtype, *arguments):
        return LAYER.clone(dtype=dtype).apply(*arguments).activations

    def of_rounded_inputs(weights, children):
        kernel = weights["params"]["transforms"].astype(dtype)
        weights = {"params": weights["params"] | {"transforms": kernel}}
        return lengths(jnp.float32, weights, children.astype(dtype))

    ours = in_form("fused", lambda *x: lengths(dtype, *x))
    assert_close(ours, in_form("stored", of_rounded_inputs))


def lowered_for_cuda(case, form="fused", dtype=None):
    with capsjax.use_forms(backend="gpu", routing=form):
        traced = jax.jit(case.work(True, dtype)).trace(*case.shapes())
        return traced.lower(lowering_platforms=("cuda",)).as_text()


def functions_in(program):
    return {kernel.function for kernel in launches.kernels_in(program)}


def test_a_machine_with_no_gpu_lowers_to_the_kernels_and_runs_the_array_form():
    large, small = Workload.parse("1152x8-10x16"), Workload.parse("1152x8-10x16", batch=1)
    expected = {"total", "agree", "agree_backward", "backward"}
    assert functions_in(lowered_for_cuda(large, "auto", jnp.bfloat16)) == expected
    assert functions_in(lowered_for_cuda(small, "auto")) == set()
    assert_close(in_form("fused", gradient), in_form("stored", gradient))


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Workload.parse("64x8-2x3000"), "parents of dimension 3000 are too long"),
        (Workload.parse("64x200-10x16"), "children of dimension 200 are too long"),
        (Workload.parse("4000x2-300x2", batch=1000), "too large for the indices"),
        (Workload.parse("256x8-10x16", passes=65), "65 passes are too many"),
    ],
)
def test_kernels_that_do_not_suit_decline_with_a_reason(case, reason):
    with pytest.raises(capsjax.InputError, match=reason):
        lowered_for_cuda(case)
    with capsjax.use_forms(backend="gpu"):
        assert case.form(jnp.float32) in forms.ARRAY_FORMS


@pytest.mark.slow
def test_work_that_the_compiler_spreads_stays_plain_and_that_of_pmap_does_not():
    script = """
import jax, test_cpu_kernels as t
mesh = jax.sharding.Mesh(jax.devices(), ["x"])
for spec in (), ("x",):
    where = jax.sharding.NamedSharding(mesh, jax.P(*spec)) if spec else None
    with t.capsjax.use_forms(routing="fused", backend="gpu"):
        children = jax.device_put(t.CHILDREN, where)
        print(t.calls_kernels(t.gradient, t.WEIGHTS, children, platform="cuda"))
with t.capsjax.use_forms(routing="fused"):
    by_device = t.CHILDREN.reshape(2, -1, 131, 3)
    print("@capsjax_" in jax.pmap(lambda x: t.gradient(t.WEIGHTS, x)).lower(by_device).as_text())
"""
    assert python("-c", script, devices=2).stdout.split() == ["True", "False", "True"]


def test_a_kernel_that_fails_to_load_is_an_error_with_its_name(gpu, monkeypatch):
    monkeypatch.setattr(nvrtc, "image_of", lambda *_: b"no image")
    with (
        capsjax.use_forms(**FUSED[0]),
        pytest.raises(Exception, match=r"capsjax_total_\w+: CUDA_ERROR_OF_THE_STAND_IN"),
    ):
        jax.jit(lambda x: LAYER.apply(WEIGHTS, x))(CHILDREN[:1]).poses.block_until_ready()


def random_cases(seed):
    random = np.random.default_rng(seed)
    rule = ["dynamic", "em", "dynamic3d"][seed % 3]
    batch, *sizes = random.integers([1, 8, 1, 2, 2], [300, 2000, 33, 110, 33]).tolist()
    yield Workload((), *sizes, batch, rule, votes="dense")
    batch, side, *sizes = random.integers([1, 2, 1, 1, 1, 2], [65, 17, 33, 33, 33, 33]).tolist()
    yield Workload((side, side), *sizes, batch, rule, votes=["3d", "transposed"][seed % 2])


@pytest.mark.parametrize("seed", slow_then_thorough(range(24)))
def test_nvrtc_compiles_them_for_an_old_card_and_a_new_one_with_no_spills(seed):
    pytest.importorskip("nvidia", reason="NVRTC is not installed")
    for case in random_cases(seed):
        kernels = launches.kernels_in(lowered_for_cuda(case))
        assert len(kernels) >= 3
        for kernel in kernels:
            for capability in ("7.5", "9.0"):
                compiled = nvrtc.compile_for(kernel, capability)
                assert compiled.image.startswith(b"\x7fELF")
                assert 0 < compiled.registers * kernel.threads <= 2**16
                assert compiled.spilled_bytes == 0, (case, kernel.function, capability)


def test_a_mistake_in_a_kernel_is_named():
    pytest.importorskip("nvidia", reason="NVRTC is not installed")
    kernel = launches.kernels_in(lowered_for_cuda(Workload.parse("3x2-2x2")))[0]
    with pytest.raises(capsjax.InputError, match='NVRTC cannot compile.*"nothing" is undefined'):
        nvrtc.compile_for(dataclasses.replace(kernel, arguments="nothing"), "7.5")


def launches_in(case):
    """Each kernel, and how many numbers each of its buffers holds."""
    lines = re.findall(rf"custom_call @{launches.TARGET}.*", lowered_for_cuda(case))
    shapes = (re.findall(r"tensor<([\dx]*)xf32>", line) for line in lines)
    sizes = ([math.prod(map(int, x.split("x"))) for x in each] for each in shapes)
    return {launches.kernels_in(line)[0]: x for line, x in zip(lines, sizes, strict=True)}


WATCHED = [
    Workload.parse("50x3-3x11", batch=67, passes=2),
    Workload.parse("3x2x3x2-3x5", batch=3, passes=2),
    Workload.parse("5x4-3x8", batch=5, passes=2, rule="em"),
    Workload.parse("2x2-131x9", batch=5, passes=2, rule="em"),
    Workload.parse("windowed:2x3x1x4-2x4", batch=1, passes=2, rule="dynamic3d"),
    Workload.parse("transposed:2x1x3x18-2x3", batch=1, passes=2, rule="dynamic3d"),
    Workload.parse("2x3x3x2-3x4", batch=1, passes=2, rule="em"),
]


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
@pytest.mark.parametrize("case", slow_then_thorough(WATCHED, 2))
def test_under_the_sanitizers(case, sanitizer):
    kernels = launches_in(case)
    assert len(kernels) >= 3
    for kernel, sizes in kernels.items():
        emulated_gpu.launch_watched(kernel, sizes, sanitizer)


@pytest.mark.slow
def test_the_sanitizers_see_a_short_buffer_and_a_missing_barrier():
    [(kernel, sizes)] = (x for x in launches_in(WATCHED[0]).items() if x[0].function == "agree")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        emulated_gpu.launch_watched(kernel, [*sizes[:-1], sizes[-1] - 1], "address,undefined")
    assert "heap-buffer-overflow" in failure.value.stderr
    hasty = dataclasses.replace(kernel, macros=(*kernel.macros, "-D__syncthreads=sched_yield"))
    with pytest.raises(subprocess.CalledProcessError) as failure:
        emulated_gpu.launch_watched(hasty, sizes, "thread")
    assert "data race" in failure.value.stderr

"""Kernels under any compiler: a good one, another one, a bad one, or none."""

import platform
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import numpy as np
import psutil
import pytest
import test_cpu_kernels
import test_fused

import capsjax
from capsjax.ops.activation import Activation
from capsjax.ops.native import compiler
from capsjax.ops.native.library import HERE, Library
from capsjax.ops.trials import apart, proofs
from capsjax.ops.windows import Window

import emulated_arm
from helpers import assert_close, normal, python, tiny_config, with_gradients, with_kernels

pytestmark = with_kernels

SCRIPT = """
import numpy as np, capsjax
from capsjax.ops.activation import Activation
with capsjax.use_forms(conv="fused"):
    print(Activation(dim=1)(np.ones((1, 4), np.float32)), np.float32(1e-38) / 10 > 0)
"""


def run_a_kernel():
    done = python("-c", SCRIPT)
    assert (done.stdout, done.stderr) == ("[[0.5 0.5 0.5 0.5]] True\n", "")


@pytest.mark.slow
def test_the_cache_survives_rivals_and_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPSJAX_CACHE", str(tmp_path))
    monkeypatch.setenv("CXXFLAGS", "-Ofast")  # Which must not flush small numbers to zero either.
    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(run_a_kernel) for _ in range(2)]:
            job.result()
    mark, library = sorted((tmp_path / "kernels").iterdir())
    whole = library.read_bytes()
    library.write_bytes(whole[: len(whole) // 2])
    run_a_kernel()
    assert library.stat().st_size == len(whole)

    written = [x.stat().st_mtime_ns for x in (mark, library)]
    run_a_kernel()
    assert [x.stat().st_mtime_ns for x in (mark, library)] == written


def test_another_processor_gets_another_library_and_needs_no_cache(tmp_path, monkeypatch):
    (tmp_path / "kernels").write_text("Nothing can be written below a file, even by root.")
    monkeypatch.setenv("CAPSJAX_CACHE", str(tmp_path))
    ours = compiler.compiler()
    both = ours, ours._replace(macros=ours.macros + "#define __NEW__ 1")
    first, other = (Library(x, HERE / "transpose.cc", "swap_axes", ("-DLANES=4",)) for x in both)
    assert first.name != other.name and other.start().result().path.is_file()


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("CXX", "no-such-compiler", "no C++ compiler called no-such-compiler"),
        ("CXX", r"C:\tools\g++.exe", r"no C++ compiler called C:\tools\g++.exe"),
        ("CXXFLAGS", "-I/home/o'brien", "a quote in CXXFLAGS is not closed"),
    ],
)
def test_without_a_compiler_a_run_works_and_says_what_it_misses(
    variable, value, cause, npz, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv(variable, value)
    assert capsjax.train_and_evaluate(tiny_config(npz), tmp_path)["test_count"] == 13
    [line] = [x for x in capsys.readouterr().out.splitlines() if "kernels" in x]
    assert cause in line and "times as fast" in line


def use_a_script(text, folder, monkeypatch):
    """As the compiler. Its path needs quoting."""
    (script := folder / "o'brien's c++").write_text(f"#!/bin/sh\n{text}\n")
    script.chmod(0o755)
    monkeypatch.setenv("CXX", str(script))


LAYER, CHILDREN = capsjax.DenseCaps(3, 5), normal(0, 17, 9, 3, scale=0.5)
WEIGHTS = {"params": {"transforms": normal(1, 3, 5, 3, 9, scale=0.5)}}


def warnings_of_a_right_layer():
    results = []
    with mock.patch.object(proofs.log, "warning") as warning:
        for form in ("fused", "stored"):
            with capsjax.use_forms(routing=form):
                results.append(with_gradients(lambda *x: LAYER.apply(*x)[:2], WEIGHTS, CHILDREN))
    assert_close(*results)
    return [x.args[0] for x in warning.call_args_list]


@pytest.mark.slow
@pytest.mark.usefixtures("real_trials")
def test_fast_math_among_the_flags_changes_nothing(monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-Ofast -ffast-math")
    with mock.patch.object(apart, "hold", wraps=apart.hold) as hold:
        assert not warnings_of_a_right_layer() + warnings_of_a_right_layer()
    assert hold.call_count == 1


@pytest.mark.slow
@pytest.mark.usefixtures("real_trials")
def test_matrix_poses_and_layers_that_magnify_rounding_pass_their_trial(monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-DNOT_YET_TRIED")
    test_cpu_kernels.test_em_on_matrices_in_windows()
    layer, children = capsjax.DenseCaps(10, 16, "sharp", 12, use_bias=True), normal(0, 20, 200, 8)
    weights = jax.eval_shape(layer.init, jax.random.key(0), children)
    jax.jit(jax.grad(lambda *x: layer.apply(*x).poses.sum())).lower(weights, children)
    assert not proofs.why_unusable()


@pytest.mark.slow
@pytest.mark.usefixtures("real_trials")
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (
            'c++ "$@" -fassociative-math -fno-signed-zeros -fno-trapping-math',
            "differ from the array",
        ),
        ('c++ "$@" "-D__builtin_memset(...)=__builtin_trap()"', "trial crashed"),
        ('case "$*" in *_backward_*) kill -SEGV $$;; esac; c++ "$@"', "cannot compile a kernel"),
    ],
)
def test_a_bad_compiler_costs_one_line_and_no_value(script, cause, tmp_path, monkeypatch):
    use_a_script(script, tmp_path, monkeypatch)
    [line] = warnings_of_a_right_layer()
    assert cause in line and "\n" not in line
    with capsjax.use_forms(routing="fused"), pytest.raises(capsjax.InputError, match=cause):
        LAYER.apply(WEIGHTS, CHILDREN)


@pytest.mark.parametrize("limit", ["_MOST_SECONDS_TO_ANSWER", "_MOST_SECONDS_TO_COMPILE"])
def test_a_compiler_that_hangs_is_ended(limit, tmp_path, monkeypatch):
    answers = 'case "$*" in *-dM*) exec c++ "$@";; esac\n' * limit.endswith("COMPILE")
    use_a_script(f"{answers}sleep 600 & echo $! > {tmp_path}/id; wait", tmp_path, monkeypatch)
    monkeypatch.setattr(compiler, limit, 0.5)
    with capsjax.use_forms(conv="fused"):
        assert_close(Activation(dim=1)(np.ones((1, 4), np.float32)), np.full((1, 4), 0.5))
    assert "did not end in 0.5 seconds" in proofs.why_unusable()
    sleeper = int((tmp_path / "id").read_text())
    for _ in range(100):  # Until it has been reaped.
        time.sleep(0.05 * psutil.pid_exists(sleeper))
    assert not psutil.pid_exists(sleeper) or psutil.Process(sleeper).status() == "zombie"


def compare_every_file_of_kernels():
    test_cpu_kernels.test_dense_votes()
    test_cpu_kernels.test_dense_votes_of_few_examples(2, 37)
    test_cpu_kernels.test_convolutional_votes_of_a_small_batch_in_strips()
    test_fused.compare_convolution((2, 7, 6, 5, 7), 9, Window(3, (2, 1, 1), axes=3))
    test_fused.compare_activation((3, 5, 48), Activation(True, 3, 0.5), train=True)
    test_fused.test_a_transformers_products(1)
    assert not proofs.why_unusable()  # Or else the array forms have been compared.


on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs x86")


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"it needs {programs}")


@pytest.mark.slow
@needs("clang++")
def test_with_clang(monkeypatch):
    monkeypatch.setenv("CXX", "clang++")
    assert "__clang__" in compiler.compiler().macros
    compare_every_file_of_kernels()


@on_x86
@pytest.mark.parametrize(
    ("flags", "lanes"),
    [
        pytest.param("-mno-avx512f", 8, marks=pytest.mark.slow),
        pytest.param("-march=x86-64", 4, marks=pytest.mark.thorough),
    ],
)
def test_narrower_vectors(flags, lanes, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", flags)
    assert compiler.compiler().lanes <= lanes
    compare_every_file_of_kernels()


@on_x86
@needs("qemu-aarch64", "aarch64-linux-gnu-g++", "clang++")
@pytest.mark.parametrize(
    "family",
    [
        pytest.param("clang", marks=pytest.mark.slow),
        pytest.param("gcc", marks=pytest.mark.thorough),
    ],
)
def test_on_arm(family, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", emulated_arm.as_cxx(family, tmp_path))
    assert "__ARM_NEON " in compiler.compiler().macros
    compare_every_file_of_kernels()

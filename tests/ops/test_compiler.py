"""The cache of compiled kernels, and runs on a machine that has no compiler."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest

import capsjax
from capsjax.ops.native import compiler

from helpers import python, tiny_config

on_a_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="kernels are for a CPU")
with_a_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="there is no c++")

SCRIPT = """
import numpy as np
from capsjax.ops.native.calls import swap_axes
print(swap_axes(np.float32([[[1, 2], [3, 4]]])).ravel())
"""


def run_a_kernel():
    assert python("-c", SCRIPT).stdout == "[1. 3. 2. 4.]\n"


@pytest.mark.slow
@on_a_cpu
@with_a_compiler
def test_the_cache_survives_rivals_and_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPSJAX_CACHE", str(tmp_path))
    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(run_a_kernel) for _ in range(2)]:
            job.result()
    [library] = (tmp_path / "kernels").iterdir()
    whole = library.read_bytes()
    library.write_bytes(whole[: len(whole) // 2])
    run_a_kernel()
    assert library.stat().st_size == len(whole)

    written = library.stat().st_mtime_ns
    run_a_kernel()
    assert library.stat().st_mtime_ns == written


@on_a_cpu
@with_a_compiler
def test_another_processor_gets_another_library_and_needs_no_cache(tmp_path, monkeypatch):
    (tmp_path / "kernels").write_text("Nothing can be written below a file, even by root.")
    ours = compiler.target(compiler.HERE / "transpose.cc", "swap_axes", {})
    other = compiler.compiler()._replace(macros=compiler.compiler().macros + "#define __NEW__ 1")
    monkeypatch.setenv("CAPSJAX_CACHE", str(tmp_path))
    monkeypatch.setattr(compiler, "compiler", lambda: other)
    assert compiler.target(compiler.HERE / "transpose.cc", "swap_axes", {}).name != ours.name


@on_a_cpu
def test_without_a_compiler_a_run_works_and_says_what_it_misses(npz, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert capsjax.train_and_evaluate(tiny_config(npz), tmp_path)["test_count"] == 13
    [line] = [x for x in capsys.readouterr().out.splitlines() if "kernels" in x]
    assert "no C++ compiler called no-such-compiler" in line and "times as fast" in line

"""A GPU made of CPU threads. The kernels' source, the launcher and the Python are the real ones.

What stands in is the driver, and g++ for NVRTC.
"""

import contextlib
import ctypes
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import pytest

import capsjax
from capsjax.files import cache_folder
from capsjax.ops import forms
from capsjax.ops.cuda import launches, nvrtc
from capsjax.ops.native import cache
from capsjax.ops.trials import apart, verdicts

HERE = Path(__file__).parent
TARGET = "capsjax_emulated"


needed = pytest.mark.skipif(
    jax.default_backend() != "cpu" or sys.platform != "linux" or not shutil.which("g++"),
    reason="the emulated GPU needs a CPU, Linux and g++",
)
# Without the last flag, two libraries would share one kernel's shared memory.
_AS_A_LIBRARY = ("-shared", "-fPIC", "-fno-gnu-unique")


def build(code, *flags):
    flags = "-std=c++17", "-O1", "-pthread", f"-I{HERE}", f"-I{jax.ffi.include_dir()}", *flags
    path = cache_folder("emulated") / cache.digest_of(code, flags)
    if not path.exists():
        subprocess.run(
            ["g++", "-x", "c++", "-", "-o", path, *flags], input=code, text=True, check=True
        )
    return str(path)


@functools.cache
def driver():
    return ctypes.CDLL(build('#include "driver.cc"', *_AS_A_LIBRARY), ctypes.RTLD_GLOBAL)


def library_of(kernel, *flags, ending=""):
    """Each thread ends with the C++ of `ending`, in which `result` is the last buffer."""
    count = kernel.inputs + kernel.outputs
    buffers = ", ".join(f"*(float**)p[{n}]" for n in range(count))
    body = f"{kernel.name}({buffers}); Out result = *(float**)p[{count - 1}]; {ending}"
    code = f'#include "threads.h"\n{kernel.code}extern "C" void run(void** p) {{ {body} }}'
    return build(code, *kernel.flags, *_AS_A_LIBRARY, *flags)


def launch_watched(kernel, sizes, sanitizer):
    """In a program of its own, where each buffer is an allocation of just its size."""
    flags = "-O0", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"
    program = build('#include "watched.cc"', "-rdynamic", *flags)
    arguments = library_of(kernel, *flags), kernel.blocks, kernel.threads, *sizes
    # The thread sanitizer of older compilers fails where Linux scatters addresses widely.
    command = ["setarch", "-R", program, *map(str, arguments)]
    options = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
    subprocess.run(command, env=os.environ | options, capture_output=True, text=True, check=True)


def register(launcher):
    driver().use_launcher(launcher.handler)
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(driver().handler), platform="cpu")


@functools.cache
def stand_ins():
    """The caches are their own, so that nothing is left behind for the real functions."""
    cached = ("load", "software", "_launcher", "_why_unusable")
    return {
        **{name: functools.cache(getattr(launches, name).__wrapped__) for name in cached},
        "PLATFORM": "cpu",
        "TARGET": TARGET,
        "capability": lambda: "7.5",
        "_driver": driver,
        "_register": register,
    }


@contextlib.contextmanager
def running(ending=""):
    """Layers take the CUDA kernels, with no trial."""
    with (
        mock.patch.multiple(launches, **stand_ins()),
        mock.patch.object(nvrtc, "image_of", lambda x, _: library_of(x, ending=ending).encode()),
        mock.patch.object(nvrtc, "version", lambda: (12, 0)),
        capsjax.use_forms(backend="gpu"),
    ):
        yield


@contextlib.contextmanager
def with_trials(fault=""):
    """As on a machine with that GPU. The `fault` is C++ that each kernel of a trial ends with."""
    script = f"import emulated_gpu; emulated_gpu.hold_a_trial({fault!r})"
    with (
        running(),
        mock.patch.object(forms, "has_the_device", lambda: True),
        mock.patch.object(apart, "_COMMAND", (sys.executable, "-c", script)),
        mock.patch.object(verdicts, "_known", {}),
    ):
        yield


def hold_a_trial(fault):
    with running(fault):
        apart.main()

"""Calling a CUDA kernel from JAX.

A program holds only the kernel's name. So it is the same for every card, and can be lowered and
compiled on a machine that has none.
"""

import ctypes
import functools
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from capsjax.errors import InputError
from capsjax.ops.cuda import nvrtc
from capsjax.ops.cuda.kernel import HERE, Kernel
from capsjax.ops.native import compiler
from capsjax.ops.native.calls import Shape, only_shapes
from capsjax.ops.native.library import Library

PLATFORM, TARGET = "cuda", "capsjax_cuda"
_DRIVER = "libcuda.so.1"
_DRIVER_VERSION = Path("/proc/driver/nvidia/version")

_traced: dict[str, Kernel] = {}


def call(
    source: Path,
    function: str,
    constants: Mapping[str, compiler.Constant],
    arguments: Sequence[PyTree],
    results: Sequence[Shape],
    blocks: int,
    threads: int,
) -> list[Array]:
    """Runs a function of a CUDA file on float32 arrays. Its results have these shapes.

    A sequence among the arguments becomes one argument, in braces.
    """
    arrays, numbers = jax.tree.leaves(arguments), itertools.count()
    spelled = ", ".join(_in_cpp(x, numbers) for x in (*arguments, *[None] * len(results)))
    counts = map(int, (len(arrays), len(results), blocks, threads))  # ctypes refuses NumPy's.
    kernel = Kernel(source, function, compiler.as_macros(constants), spelled, *counts)
    _traced[kernel.name] = kernel
    if not only_shapes.value:
        load(kernel)
    shapes = [jax.ShapeDtypeStruct(tuple(shape), jnp.float32) for shape in results]
    return list(jax.ffi.ffi_call(TARGET, shapes)(*arrays, kernel=kernel.name))


def kernels_in(program: str) -> list[Kernel]:
    """Those that the text of a program launches, if this process has traced it."""
    names = dict.fromkeys(re.findall(r"capsjax_\w+", program))
    return [_traced[name] for name in names if name in _traced]


@functools.cache
def load(kernel: Kernel) -> None:
    """Compiles it for this machine's card, if there is one."""
    launcher = _launcher()
    if card := capability():
        image = nvrtc.image_of(kernel, card)
        launcher.add_kernel(kernel.name.encode(), image, len(image), kernel.blocks, kernel.threads)


def capability() -> str | None:
    """The compute capability of this machine's GPUs, such as "7.5"."""
    if jax.default_backend() != "gpu":
        return None
    found = {str(getattr(x, "compute_capability", "")) for x in jax.local_devices()}
    if len(found) > 1 or not re.fullmatch(r"\d+\.\d+", min(found)):
        raise InputError("its kernels are for Nvidia GPUs, all of one kind")
    return min(found)


def why_unusable() -> str | None:
    """Why no kernel can be launched here, if none can."""
    return _why_unusable(os.environ.get("CXX"), os.environ.get("CXXFLAGS"))


@functools.cache
def software() -> tuple[Any, ...]:
    """The versions of the driver and of the compiler."""
    version = ctypes.c_int()
    _driver().cuDriverGetVersion(ctypes.byref(version))  # It names only the release of CUDA.
    build = _DRIVER_VERSION.read_text() if _DRIVER_VERSION.exists() else ""
    return version.value, build, nvrtc.version()


def _in_cpp(argument: Any, numbers: Iterator[int]) -> str:
    if isinstance(argument, tuple | list):
        return "{" + ", ".join(_in_cpp(x, numbers) for x in argument) + "}"
    return f"b{next(numbers)}"


@functools.cache
def _why_unusable(*_environment: str | None) -> str | None:
    try:
        compiler.compiler()
        _launcher()
        if capability():
            software()
    except (InputError, OSError) as error:
        return str(error)
    return None


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL(_DRIVER)


@functools.cache
def _launcher() -> ctypes.CDLL:
    launcher = ctypes.CDLL(
        str(Library(compiler.compiler(), HERE / "launcher.cc").start().result().path)
    )
    launcher.use_driver.restype = ctypes.c_bool
    if capability() and not launcher.use_driver(ctypes.c_void_p(_driver()._handle)):
        raise InputError("the GPU's driver lacks a function that its kernels need")
    _register(launcher)
    return launcher


def _register(launcher: ctypes.CDLL) -> None:
    stages = dict.fromkeys(("initialize", "execute"), jax.ffi.pycapsule(launcher.handler))
    jax.devices()  # Loads the plugin, which would otherwise fail on a handler that it refuses.
    try:
        jax.ffi.register_ffi_target(TARGET, stages, platform="CUDA")
    except jax.errors.JaxRuntimeError as error:
        raise InputError(f"JAX {jax.__version__} cannot launch its kernels ({error})") from None

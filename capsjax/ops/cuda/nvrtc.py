"""Compiles a kernel with NVRTC, the compiler that JAX's CUDA extras bring. It needs no GPU."""

import contextlib
import ctypes
import functools
import re
from typing import NamedTuple

from capsjax.errors import InputError
from capsjax.ops.cuda.kernel import Kernel
from capsjax.ops.native import cache

# Functions need no `__device__`, and so read the same to a C++ compiler.
_FLAGS = ("-std=c++17", "-default-device", "--ptxas-options=-v")


class Compiled(NamedTuple):
    image: bytes
    registers: int  # Of one thread.
    spilled_bytes: int  # What else a thread keeps in memory, since registers could not hold it.


def version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def image_of(kernel: Kernel, capability: str) -> bytes:
    """From the cache, if it is there."""
    name = f"{kernel.name}_{cache.digest_of(capability, version(), _FLAGS)}.cubin"
    with contextlib.suppress(OSError):
        return cache.read(name)
    image = compile_for(kernel, capability).image
    with contextlib.suppress(OSError):
        cache.keep(name, image)
    return image


def compile_for(kernel: Kernel, capability: str) -> Compiled:
    """To machine code for a compute capability such as "7.5". An older driver would refuse PTX."""
    nvrtc, program = _library(), ctypes.c_void_p()
    flags = [*_FLAGS, f"-arch=sm_{capability.replace('.', '')}", *kernel.flags]
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), kernel.code.encode(), None, 0, None, None)

    def result(kind: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, content)
        return content.raw

    try:
        options = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
        status = nvrtc.nvrtcCompileProgram(program, len(flags), options)
        log = result("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            cause = next((x for x in log.splitlines() if "error" in x), f"status {status}")
            raise InputError(f"NVRTC cannot compile a kernel ({cause.strip()})")
        counts = (re.findall(x, log) for x in (r"Used (\d+) registers", r"(\d+) bytes stack"))
        return Compiled(result("CUBIN"), *(max(map(int, x), default=0) for x in counts))
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


@functools.cache
def _library() -> ctypes.CDLL:
    from cuda import pathfinder

    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
    except RuntimeError:
        raise InputError('NVRTC is missing, which pip install "jax[cuda12]" brings') from None

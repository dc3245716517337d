"""Compiles one kernel for this processor and these constants, and keeps it in the cache."""

import contextlib
import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jaxlib
import numpy as np

from capsjax.errors import InputError
from capsjax.ops.native import cache

Constant = int | np.ndarray

HERE = Path(__file__).parent
_FLAGS = ("-std=c++17", "-O2", "-ffp-contract=fast", "-fno-exceptions", "-fPIC", "-shared")


class Compiler(NamedTuple):
    command: tuple[str, ...]
    macros: (
        str  # They name the compiler's version, and every feature of the processor that it uses.
    )

    @property
    def lanes(self) -> int:
        """How many float32 numbers one vector register holds."""
        return 16 if "__AVX512F__" in self.macros else 8 if "__AVX2__" in self.macros else 4


class Target(NamedTuple):
    """A kernel that XLA knows by `name`, and the scratch memory that it needs for each thread."""

    name: str
    scratch_bytes: int


def compiler() -> Compiler:
    """The one that `CXX` names, or else `c++`. `CXXFLAGS` come after our own, and so prevail."""
    return _compiler(os.environ.get("CXX") or "c++", os.environ.get("CXXFLAGS", ""))


def why_unusable() -> str | None:
    """Why no kernel can be compiled here, if none can."""
    return _why_unusable(os.environ.get("CXX"), os.environ.get("CXXFLAGS"))


def target(source: Path, function: str, constants: Mapping[str, Constant]) -> Target:
    """Registers a function of a C++ file with XLA. The constants become macros."""
    definitions = as_macros({"lanes": compiler().lanes, **constants})
    return _target(compiler(), source, function, definitions)


def library(source: Path) -> ctypes.CDLL:
    """A C++ file that needs no constants."""
    return _library(compiler(), source, source.stem)[1]


def as_macros(constants: Mapping[str, Constant]) -> tuple[str, ...]:
    """The flags that define each, under its name in capitals."""
    return tuple(f"-D{name.upper()}={_in_cpp(value)}" for name, value in constants.items())


def _in_cpp(value: Constant) -> str:
    if not isinstance(value, np.ndarray):
        return str(int(value))
    # Rounding clears the traces that a computed table has in place of zeros.
    return str(value.round(12).tolist()).replace("[", "{").replace("]", "}")


@functools.cache
def _compiler(name: str, flags: str) -> Compiler:
    native = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"
    command = (*shlex.split(name), *_FLAGS, native, *shlex.split(flags))
    return Compiler(command, _run([*command, "-x", "c++", "-dM", "-E", "-"]))


@functools.cache
def _why_unusable(*_environment: str | None) -> str | None:
    try:
        target(HERE / "transpose.cc", "swap_axes", {})
    except (InputError, OSError) as error:
        return str(error)
    return None


@functools.cache
def _target(compiler: Compiler, source: Path, function: str, definitions: Sequence[str]) -> Target:
    name, library = _library(compiler, source, function, definitions, f"EXPORT({function})")
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library.handler), platform="cpu")
    library.scratch_bytes.restype = ctypes.c_long
    return Target(name, library.scratch_bytes())


def _library(
    compiler: Compiler, source: Path, title: str, definitions: Sequence[str] = (), ending: str = ""
) -> tuple[str, ctypes.CDLL]:
    files = [source, *sorted({*source.parent.glob("*.h"), *HERE.glob("*.h")})]
    recipe = (compiler, jaxlib.__version__, ending, definitions, *map(Path.read_bytes, files))
    name = f"capsjax_{title}_{cache.digest_of(*recipe)}"
    try:
        return name, _from_cache(f"{name}.so")
    except OSError:  # It is not there, or is damaged.
        folders = (HERE, source.parent, jax.ffi.include_dir())
        command = [*compiler.command, *definitions, *(f"-I{folder}" for folder in folders)]
        return name, _build(f"{name}.so", command, f'#include "{source.name}"\n{ending}\n')


def _from_cache(name: str) -> ctypes.CDLL:
    cache.read(name)  # Which refuses a damaged file.
    return ctypes.CDLL(str(cache.path_of(name)))


def _build(name: str, command: Sequence[str], code: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        built = Path(folder, name)
        _run([*command, "-x", "c++", "-", "-o", str(built)], code)
        with contextlib.suppress(OSError):  # The cache may be read-only.
            cache.keep(name, built.read_bytes())
            return _from_cache(name)
        return ctypes.CDLL(str(built))


def _run(command: Sequence[str], code: str = "") -> str:
    if not shutil.which(command[0]):
        raise InputError(f"there is no C++ compiler called {command[0]}")
    done = subprocess.run(command, input=code, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.splitlines() or [f"status {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise InputError(f"{command[0]} cannot compile a kernel ({cause.strip()})")
    return done.stdout

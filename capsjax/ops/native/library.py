"""A C++ file, compiled for this processor and some constants, and kept in the cache."""

import concurrent.futures
import contextlib
import ctypes
import dataclasses
import functools
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import jaxlib

from capsjax.ops.native import cache
from capsjax.ops.native.compiler import Compiler

HERE = Path(__file__).parent
_MOST_AT_ONCE = 8


class Built(NamedTuple):
    """A kernel's file, and the name by which XLA calls it."""

    name: str
    path: Path

    def load(self) -> None:
        _register(self)


@dataclasses.dataclass(frozen=True)
class Library:
    """With a `function`, it offers that one to XLA as a kernel."""

    compiler: Compiler
    source: Path
    function: str = ""
    macros: tuple[str, ...] = ()

    @functools.cached_property
    def name(self) -> str:
        recipe = self.compiler, jaxlib.__version__, self.code, self.macros, _texts(self.source)
        return f"capsjax_{self.function or self.source.stem}_{cache.digest_of(*recipe)}"

    @property
    def code(self) -> str:
        ending = f"EXPORT({self.function})\n" if self.function else ""
        return f'#include "{self.source.name}"\n{ending}'

    @property
    def flags(self) -> list[str]:
        folders = HERE, self.source.parent, jax.ffi.include_dir()
        return [*self.macros, *(f"-I{folder}" for folder in folders)]

    def start(self) -> concurrent.futures.Future[Built]:
        """Compiles it in the background, unless the cache has it."""
        return _started(self)


@functools.cache
def _started(library: Library) -> concurrent.futures.Future[Built]:
    return _builders().submit(_build, library)


def _build(library: Library) -> Built:
    file = f"{library.name}.so"
    with contextlib.suppress(OSError):  # It is not there, or is damaged.
        cache.read(file)
        return Built(library.name, cache.path_of(file))
    path = Path(_own_folder().name, file)
    library.compiler.compile(library.code, [*library.flags, "-o", str(path)])
    with contextlib.suppress(OSError):  # The cache may be read-only.
        cache.keep(file, path.read_bytes())
        path = cache.path_of(file)
    return Built(library.name, path)


@functools.cache
def _register(built: Built) -> None:
    handler = jax.ffi.pycapsule(ctypes.CDLL(str(built.path)).handler)
    jax.ffi.register_ffi_target(built.name, handler, platform="cpu")


@functools.cache
def _builders() -> concurrent.futures.Executor:
    _own_folder()  # Before there are threads, each of which might make one.
    return concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_AT_ONCE))


@functools.cache
def _own_folder() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


@functools.cache
def _texts(source: Path) -> str:
    files = [source, *sorted({*source.parent.glob("*.h"), *HERE.glob("*.h")})]
    return cache.digest_of(*map(Path.read_bytes, files))

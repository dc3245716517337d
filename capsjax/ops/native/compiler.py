"""The machine's C++ compiler, which may be missing, misconfigured or stuck."""

import contextlib
import functools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import psutil

from capsjax.errors import InputError

Constant = int | np.ndarray

_FLAGS = ("-std=c++17", "-O2", "-fno-exceptions", "-fPIC", "-shared")
# Tuned for AMD's Zen, GCC loads a factor anew for each product, which slows even a Zen.
_FOR_ARM, _FOR_X86 = ("-mcpu=native",), ("-march=native", "-mtune=skylake")
# These come last. The kernels count on the order of their sums, and on NaN staying NaN.
_EXACT = ("-fno-fast-math", "-fno-unsafe-math-optimizations", "-fno-math-errno")
_MOST_SECONDS_TO_ANSWER, _MOST_SECONDS_TO_COMPILE = 20, 120


class Compiler(NamedTuple):
    """The `macros` name its version, and every feature of the processor that it uses."""

    command: tuple[str, ...]
    macros: str

    @property
    def lanes(self) -> int:
        """How many float32 numbers one vector register holds."""
        return 16 if "__AVX512F__" in self.macros else 8 if "__AVX2__" in self.macros else 4

    @property
    def multiplies_in_bfloat16(self) -> bool:
        return "__AVX512BF16__" in self.macros

    def compile(self, code: str, flags: Sequence[str]) -> None:
        _run([*self.command, *flags, "-x", "c++", "-"], code, _MOST_SECONDS_TO_COMPILE)


def compiler() -> Compiler:
    """The one that `CXX` names, or else `c++`, with any `CXXFLAGS`."""
    if isinstance(found := _asked_for(), str):
        raise InputError(found)
    return found


def why_unusable() -> str | None:
    """Why there is no compiler to use, if there is none."""
    return found if isinstance(found := _asked_for(), str) else None


def as_macros(constants: Mapping[str, Constant]) -> tuple[str, ...]:
    """The flags that define each, under its name in capitals."""
    return tuple(f"-D{name.upper()}={_in_cpp(value)}" for name, value in constants.items())


def _in_cpp(value: Constant) -> str:
    if not isinstance(value, np.ndarray):
        return str(int(value))
    # Rounding clears the traces that a computed table has in place of zeros.
    return str(value.round(12).tolist()).replace("[", "{").replace("]", "}")


def _asked_for() -> Compiler | str:
    return _found(os.environ.get("CXX", "").strip() or "c++", os.environ.get("CXXFLAGS", ""))


@functools.cache
def _found(name: str, flags: str) -> Compiler | str:
    native = _FOR_ARM if platform.machine() in ("arm64", "aarch64") else _FOR_X86
    try:
        program = [name] if shutil.which(name) else _words("CXX", name)
        words = [*program, *_FLAGS, *native, *_words("CXXFLAGS", flags), *_EXACT]
        # No later flag keeps -Ofast from changing how the whole process rounds.
        command = (*("-O3" if x == "-Ofast" else x for x in words), "-ffp-contract=fast")
        asked = [*command, "-x", "c++", "-dM", "-E", "-"]
        return Compiler(command, _run(asked, "", _MOST_SECONDS_TO_ANSWER))
    except (InputError, OSError) as error:
        return str(error)


def _words(variable: str, text: str) -> list[str]:
    """A backslash escapes nothing, since it is part of a path on Windows."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.escape, words.commenters = True, "", ""
    try:
        return list(words)
    except ValueError:
        raise InputError(f"a quote in {variable} is not closed") from None


def _run(command: Sequence[str], code: str, seconds: float) -> str:
    """Its output goes to files, since what it leaves running would hold a pipe open."""
    if not shutil.which(command[0]):
        raise InputError(f"there is no C++ compiler called {command[0]}")
    text = functools.partial(tempfile.TemporaryFile, "w+", errors="replace")
    with text() as output, text() as errors:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=errors)
        try:
            process.communicate(code.encode(), seconds)
        except subprocess.TimeoutExpired:
            raise InputError(f"{command[0]} did not end in {seconds} seconds") from None
        finally:
            _end(process)
        output.seek(0), errors.seek(0)
        if process.returncode:
            lines = errors.read().splitlines() or [f"status {process.returncode}"]
            cause = next((line for line in lines if "error" in line), lines[0])
            raise InputError(f"{command[0]} cannot compile a kernel ({cause.strip()})")
        return str(output.read())


def _end(process: subprocess.Popen) -> None:
    """With the programs that it has started, which do the compiling."""
    if process.poll() is None:
        with contextlib.suppress(psutil.Error):
            for helper in psutil.Process(process.pid).children(recursive=True):
                helper.kill()
        process.kill()
        process.wait()

"""Settings of the whole process, which the command makes and the library never does."""

import ctypes
import io
import logging
import os
import platform
import sys
from typing import Any

import jax

from capsjax.files import cache_folder

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Otherwise glibc gives each step's buffers back, and the next step faults them in afresh."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)


def _drop_late_callbacks(unraisable: Any) -> None:
    """After a checkpoint fails, which is reported, each of its other arrays prints a traceback."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def tune() -> None:
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a letter of a class name.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.unraisablehook = _drop_late_callbacks
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs the errors that it raises.
    os.environ.setdefault("NO_GCE_CHECK", "true")  # Orbax brings in google-auth, which would probe.
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)

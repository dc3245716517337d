"""Settings of the whole process, which the command makes and the library never does."""

import _thread
import ctypes
import io
import logging
import os
import platform
import sys
import threading
from typing import Any

from capsjax.cli import compile_cache

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_LARGEST_KEPT = 2**31 - 1  # Bytes.


def keep_freed_memory() -> None:
    """Otherwise glibc gives each step's buffers back, and the next step faults them in afresh.

    It still gives back the very largest, since it may come to keep three of each.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if not mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT):  # An older glibc allows only 32 MiB.
            mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)


def _on_unraisable(unraisable: Any) -> None:
    """Gets the exceptions of callbacks, which have no caller to raise them to."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        # JAX has a callback in the garbage collector, where a Ctrl-C would be lost.
        threading.Timer(0.01, _thread.interrupt_main).start()
    # After a checkpoint fails, which is reported, each of its other arrays would print this.
    elif str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def tune() -> None:
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a letter of a class name.
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.unraisablehook = _on_unraisable
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs the errors that it raises.
    os.environ.setdefault("NO_GCE_CHECK", "true")  # Orbax brings in google-auth, which would probe.
    compile_cache.enable()

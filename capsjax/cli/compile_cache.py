"""JAX's cache of compiled programs: bounded in size, and emptied when it is damaged."""

import contextlib
import warnings
from pathlib import Path
from typing import Any

import jax

from capsjax.files import cache_folder

_MOST_BYTES = 2**30


def enable() -> None:
    """Leaves alone a cache that the user has set up."""
    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    folder = cache_folder("compiled")
    _remove_undated(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if jax.config.jax_compilation_cache_max_size == -1:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
    show = warnings.showwarning

    def heal_or_show(message: Warning | str, *details: Any, **options: Any) -> None:
        """JAX compiles a damaged program again, but would keep the entry and warn for ever."""
        if not str(message).startswith("Error reading persistent compilation cache entry"):
            return show(message, *details, **options)
        # Entries are named after their programs, and the message has that name in quotes.
        for path in folder.glob(str(message).split("'")[1] + "-*"):
            _remove(path)
        return None

    warnings.showwarning = heal_or_show  # type: ignore[assignment]


def _remove_undated(folder: Path) -> None:
    """One entry without a time of last use would stop JAX from storing any more."""
    for entry in folder.glob("*-cache"):
        if not entry.with_name(entry.name.removesuffix("-cache") + "-atime").exists():
            _remove(entry)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):  # The cache may be shared, or read-only.
        path.unlink()

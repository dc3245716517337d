"""Libraries that only some files need, and the extras that bring them."""

import importlib.util

from capsjax.errors import InputError


class MissingExtra(InputError):
    """No file is at fault, so none is skipped for it, and the cache does not keep it."""


def require_extra(extra: str, needers: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise MissingExtra(f"{needers} need the extra called {extra}: pip install '.[{extra}]'")

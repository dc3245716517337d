"""The errors that the command line prints without a traceback."""

import numbers
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """A mistake in what the user gave. The message names the cause and the cure."""


class TrainingError(RuntimeError):
    """Training diverged or collapsed. The message names the likely cause."""


def look_up(table: Mapping[str, T], name: str, kind: str) -> T:
    """Returns `table[name]`, or raises an error that lists the choices."""
    if name not in table:
        raise InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(table)}.")
    return table[name]


def require_count(**values: object) -> None:
    """Refuses any of the named values that is not a whole number of at least 1."""
    for name, value in values.items():
        if not isinstance(value, numbers.Integral) or int(value) < 1:
            raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")

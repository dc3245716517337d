"""The errors that the command line prints without a traceback."""

import numbers
import sys
from collections.abc import Collection, Mapping
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """A mistake in what the user gave. The message names the cause and the cure."""


class TrainingError(RuntimeError):
    """Training diverged or collapsed. The message names the likely cause."""


def printable(text: str) -> str:
    """Users' names, with whatever a terminal would obey or choke on spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def warn(message: str) -> None:
    print(f"capsjax: warning: {printable(message)}", file=sys.stderr, flush=True)


def require_one_of(choices: Collection[str], name: str, kind: str) -> None:
    if name not in choices:
        raise InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")


def look_up(table: Mapping[str, T], name: str, kind: str) -> T:
    """Returns `table[name]`, or raises an error that lists the choices."""
    require_one_of(table, name, kind)
    return table[name]


def require_examples(shape: tuple[int, ...]) -> None:
    if shape[0] == 0:
        raise InputError(f"The batch is empty, of shape {shape}. Give at least one example.")


def require_count(**values: object) -> None:
    """Refuses any of the named values that is not a whole number of at least 1."""
    for name, value in values.items():
        if not isinstance(value, numbers.Integral) or int(value) < 1:
            raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")

"""The errors that the command line prints without a traceback."""

import numbers
from collections.abc import Collection, Mapping
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """A mistake in what the user gave. The message names the cause and the cure.

    Example:
        >>> import capsjax
        >>> try:
        ...     capsjax.create_model("capsnet", colour="red")
        ... except capsjax.InputError as error:
        ...     print(str(error).partition(".")[0])
        Unknown option 'colour'
    """


class Unreadable(InputError):
    """Says why one file cannot be read."""


class TrainingError(RuntimeError):
    """Training diverged or collapsed. The message names the likely cause.

    The run's folder keeps its last good checkpoint, which `load` opens.

    Example:
        >>> import capsjax
        >>> try:  # doctest: +SKIP
        ...     capsjax.train_and_evaluate(config, "runs/risky")
        ... except capsjax.TrainingError:
        ...     model = capsjax.load("runs/risky")
    """


def require_one_of(choices: Collection[str], name: str, kind: str, advice: str = "") -> None:
    if name not in choices:
        raise InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.{advice}")


def look_up(table: Mapping[str, T], name: str, kind: str) -> T:
    """Returns `table[name]`, or raises an error that lists the choices."""
    require_one_of(table, name, kind)
    return table[name]


def look_up_registered(table: Mapping[str, T], name: str, kind: str) -> T:
    """The same for a table that users add to."""
    advice = (
        " If it is your own, pass --import=FILE.py with the file that registers it. In Python, "
        "import that file first."
    )
    require_one_of(table, name, kind, advice)
    return table[name]


def require_examples(shape: tuple[int, ...]) -> None:
    if shape[0] == 0:
        raise InputError(f"The batch is empty, of shape {shape}. Give at least one example.")


def require_count(**values: object) -> None:
    """Refuses any of the named values that is not a whole number of at least 1."""
    for name, value in values.items():
        if not isinstance(value, numbers.Integral) or int(value) < 1:
            raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")

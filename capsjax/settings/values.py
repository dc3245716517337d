"""Single config values: the forms in which people give them, and what to say of a wrong one."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pydantic
from ml_collections import ConfigDict

from capsjax.errors import InputError

LARGEST_COUNT = 2**31 - 1  # What JAX counts up to.

# By the start of the name of Pydantic's error.
_NEEDS = {
    "int_": "a whole number",
    "float_": "a number",
    "finite_number": "a number",
    "bool_": "true or false",
    "string_": "text",
    "greater_than_equal": "at least {ge:g}",
    "greater_than": "more than {gt:g}",
    "less_than_equal": "at most {le:,}",
    "less_than": "below {lt:g}",
}


def as_plain(value: Any) -> Any:
    """In Python's own types, and with tuples for lists, so that JSON gives the same value back."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(as_plain, value))
    if isinstance(value, Mapping | ConfigDict):
        return {key: as_plain(x) for key, x in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def is_storable(value: Any) -> bool:
    """Whether a plain value survives JSON."""
    if isinstance(value, tuple):
        return all(map(is_storable, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_storable(x) for key, x in value.items())
    return type(value) in (type(None), bool, int, float, str)


def as_whole_number(value: Any) -> Any:
    """People write a million as 1e6."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def as_items(value: Any) -> Any:
    """One value stands for a list of one, and text for the items between its commas."""
    if isinstance(value, str):
        return tuple(item.strip() for item in value.split(","))
    return value if isinstance(value, list | tuple) else (value,)


def explained(error: pydantic.ValidationError, key: str = "") -> InputError:
    """The first of the mistakes, in one sentence."""
    mistake = error.errors()[0]
    kind, given, limits = mistake["type"], mistake["input"], mistake.get("ctx", {})
    key = key or ".".join(part for part in mistake["loc"] if isinstance(part, str))
    if kind == "value_error":
        return InputError(str(limits["error"]))
    if kind == "literal_error":
        choices = limits["expected"].replace("'", "").replace(" or ", ", ")
        return InputError(f"Unknown {key} {given!r}. Choose from: {choices}.")
    for start, need in _NEEDS.items():
        if kind.startswith(start):
            return InputError(f"{key} must be {need.format(**limits)}, not {given!r}.")
    return InputError(f"{key} cannot be {given!r}. {mistake['msg']}.")

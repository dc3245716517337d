"""What the user has said about how to read the data, and how to ask for more."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from capsjax.data.dataset import Scanning
from capsjax.errors import InputError
from capsjax.settings.keys import Data
from capsjax.tasks.numbers import Told

T = TypeVar("T")

SELECTORS = ("images", "masks", "label", "target", "within")  # The keys that may name files.


class ForModel(NamedTuple):
    """What a trained model has settled, if the data is read for one."""

    class_names: tuple[str, ...] = ()
    axes: int | None = None
    scanning: Scanning | None = None
    told: Told = Told.NOTHING


class Reading(NamedTuple):
    """The `data` keys of a config. `image_size` may also give every side."""

    image_size: int | tuple[int, ...] | None = None
    channels: int | None = None
    group: str = ""
    skip_unreadable: bool = False
    images: str = ""
    masks: str = ""
    label: str = ""
    target: str = ""
    foreground: str = ""
    label_separator: str = ""
    classes: str = ""
    void: str = ""
    within: str = ""
    modality: str = ""
    axes: int | None = None
    spacing: tuple[float, ...] = ()
    model: ForModel = ForModel()

    @classmethod
    def of(cls, data: Data) -> Self:
        return cls(**data.model_dump(include=set(cls._fields)))

    @property
    def told(self) -> Told:
        if self.target:
            return Told.VALUES
        return Told.LABELS if self.label and self.model.told is Told.NOTHING else self.model.told

    def with_flags(self, values: Mapping[str, Any]) -> Self:
        return self._replace(**values)

    def shape(self, *shape: int) -> tuple[int, ...]:
        """What images of this shape become. A single number sets the longest side."""
        *sides, channels = shape
        size = self.image_size or tuple(sides)
        if isinstance(size, int):
            size = tuple(max(round(x * size / max(sides)), 1) for x in sides)
        return (*size, self.channels or channels)


class Unfit(InputError):
    """Says why a folder does not have one layout. It may have another, such as these `readings`."""

    def __init__(self, cause: str, readings: Mapping[str, str] = {}) -> None:
        super().__init__(cause)
        self.readings = readings


def along_each_axis(values: Sequence[T], axes: int, key: str) -> tuple[T, ...]:
    if len(values) not in (1, axes):
        raise InputError(f"{key} needs one number, or one for each of the data's {axes} axes.")
    return tuple(values) * (axes // len(values))


def flags(**values: str) -> str:
    """As they would be typed in a shell."""
    return " ".join(f"--{name}={shlex.quote(value)}" for name, value in values.items())


def choices(cause: str, readings: Mapping[str, str]) -> InputError:
    """The error for data that can be read in several ways, which are given by their flags."""
    if not readings:
        return InputError(cause)
    shown = list(readings.items())[:12]
    width = max(len(typed) for typed, _ in shown)
    lines = [f"  {typed:{width}}  {meaning}".rstrip() for typed, meaning in shown]
    return InputError("\n".join([f"{cause} Say which is meant:", *lines]))


def part_of(relative: str, flag: str, pattern: str) -> str:
    """What a regular expression finds in a path: its first bracket, or else the whole match."""
    try:
        found = re.search(pattern, relative)
    except (re.error, OverflowError, RecursionError):
        found = None
    if not (found and (part := found[1 if found.re.groups else 0])):
        example = r"patient\d+" if flag == "group" else r"(\w+)_\d+"
        raise InputError(
            f"--{flag}={pattern} names no column, and finds nothing in {relative}. Give a column "
            f"of the list, the word folder, or a regular expression such as '{example}'."
        )
    return part


def group_of(relative: str, rule: str) -> str | None:
    """An image's group by its path: its "folder", or what a regular expression finds."""
    if rule in ("", "none"):
        return None
    return Path(relative).parent.name if rule == "folder" else part_of(relative, "group", rule)

"""Files with a signal on each line, and the formats among them that leave nothing to guess."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsjax.data.find.list_text import Cells, decoded
from capsjax.data.formats.signal_files import read_array
from capsjax.data.index import Row
from capsjax.errors import InputError
from capsjax.tasks.numbers import Told, is_missing, numbers_in


class SignalTable(NamedTuple):
    """`header` and `cells` are those of the columns that are no samples, such as the labels."""

    rows: list[Row]
    header: Cells
    cells: list[Cells]
    account: str
    told: Told = Told.NOTHING


def row_of(line: int, channels: Sequence[Sequence[str]]) -> Row:
    """From the texts of each channel's samples. A missing one becomes NaN."""
    if len(set(map(len, channels))) != 1:
        return Row(line, fault="its channels differ in length")
    try:
        return Row(line, np.array(channels, float).T)
    except ValueError:
        texts = {text for channel in channels for text in channel}
    known = numbers_in(texts) | dict.fromkeys(filter(is_missing, texts), np.nan)
    if wrong := sorted(texts - known.keys()):
        return Row(line, fault=f"{wrong[0][:30]!r} is no number")
    return Row(line, np.array([[known[text] for text in channel] for channel in channels]).T)


def read_ts(path: Path) -> SignalTable:
    """The format of the UCR and UEA archives: tags, and then lines of channel:channel:label."""
    lines = enumerate(map(str.strip, decoded(path).splitlines()), 1)
    tags: dict[str, bool] = {}
    for _, text in lines:
        if tag := re.match(r"@(\w+)\s*(true)?", text.lower()):
            tags[tag[1]] = bool(tag[2])
        if "data" in tags:
            break
    else:
        raise InputError(f"{path} has no line @data, which a .ts file of signals has.")
    if tags.get("timestamps"):
        raise InputError(f"{path} has time stamps. Resample it to even steps, and leave them out.")
    told = Told.VALUES if tags.get("targetlabel") else Told.NAMES
    header = (
        {0: "target"} if tags.get("targetlabel") else {0: "label"} if tags.get("classlabel") else {}
    )
    table = SignalTable([], header, [], f"{path.name}: each line is a signal.", told)
    for number, text in lines:
        if text and not text.startswith(("#", "%")):
            parts = text.split(":")
            table.cells.append({0: parts.pop().strip()} if header and len(parts) > 1 else {})
            table.rows.append(row_of(number, [part.split(",") for part in parts]))
    return table


def read_stack(path: Path) -> SignalTable:
    """An `.npy` file of many signals, to predict."""
    rows = [Row(number, signal) for number, signal in enumerate(read_array(path), 1)]
    return SignalTable(rows, {}, [{}] * len(rows), f"{path.name}: each row is a signal.")

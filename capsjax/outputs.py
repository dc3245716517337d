"""Keeping a command's output from taking the place of a user's file."""

import csv
import io
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from PIL import Image

from capsjax.errors import InputError
from capsjax.files import replacing

_PLOT_TITLE = "capsjax"


def require_replaceable(
    path: Path, is_ours: Callable[[Path], bool], inputs: Iterable[Path | None] = ()
) -> None:
    """Refuses a file, unless it is empty, or the same command could have written it.

    Args:
        path: the output.
        is_ours: judges a file by its contents. A `ValueError` from it means no.
        inputs: what the command reads, which is never replaced.
    """
    if not path.exists():
        return
    if any(x and x.exists() and path.samefile(x) for x in inputs):
        raise InputError(f"{path} is an input, and is never overwritten. Choose another output.")
    if not (path.is_file() and (path.stat().st_size == 0 or _passes(is_ours, path))):
        raise InputError(
            f"{path} exists and is not what this command writes, so it is not overwritten. "
            "Move it, or choose another output."
        )


def require_replaceable_results(path: Path, is_ours: Callable[[Any], bool]) -> None:
    """The same for a JSON file, judged by what it holds, and the plot that goes beside it."""
    require_replaceable(path, lambda path: is_ours(json.loads(path.read_bytes())))
    require_replaceable_plot(path.with_suffix(".png"), has_results=path.exists())


def require_replaceable_plot(path: Path, has_results: bool = False) -> None:
    """The same for a plot, which is known by its title, or by the results beside it."""

    def is_our_plot(plot: Path) -> bool:
        try:
            with Image.open(plot, formats=["PNG"]) as image:
                title, software = image.info.get("Title"), image.info.get("Software", "")
        except Image.UnidentifiedImageError:
            return False
        return title == _PLOT_TITLE or (has_results and software.startswith("Matplotlib"))

    require_replaceable(path, is_our_plot)


def write_plot(path: Path, figure: Any) -> None:
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=120, metadata={"Title": _PLOT_TITLE})


def write_table(path: Path, headings: Iterable[str], rows: Iterable[Iterable[object]]) -> int:
    """As CSV. Gives the number of rows."""
    count = 0
    with replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
        # With all text quoted, a spreadsheet that splits at semicolons finds no formula either.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_as_text, headings))
        for count, row in enumerate(rows, 1):  # noqa: B007
            writer.writerow(_as_text(cell) if isinstance(cell, str) else cell for cell in row)
        text.detach()
    return count


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.startswith(("\t", "\r")) or cell.lstrip()[:1] in {*"=+-@"} else cell


def _passes(is_ours: Callable[[Path], bool], path: Path) -> bool:
    try:
        return is_ours(path)
    except ValueError:
        return False

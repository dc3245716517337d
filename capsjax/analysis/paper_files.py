"""Figures and tables as the files that a paper takes. Only what was written before is replaced."""

import contextlib
import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tabulate import tabulate

from capsjax.analysis.drawing import drawing
from capsjax.errors import InputError
from capsjax.files import replacing, write_json, write_text
from capsjax.messages import printable
from capsjax.outputs import (
    require_replaceable,
    require_replaceable_results,
    write_plot,
    write_table,
)
from capsjax.tasks.tables import Table

_WRITTEN = ".capsjax_files.json"
_IN_LATEX = {"±": r"$\pm$", "–": "--", "×": r"$\times$", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}


def as_markdown(table: Table, for_a_file: bool = False) -> str:
    """In a file, no name may be read as markup."""

    def escaped(texts: Iterable[str]) -> list[str]:
        markup = r"[\\|`*<\[&$~]|\b_|_\b"
        return [
            re.sub(markup, r"\\\g<0>", printable(x)) if for_a_file else printable(x) for x in texts
        ]

    rows = list(map(escaped, table.texts()))
    return tabulate(rows, escaped(table.headings), "github", disable_numparse=True) + "\n"


def as_latex(table: Table) -> str:
    """A tabular, which needs the package booktabs."""
    aligned = ["left"] + ["right"] * (len(table.headings) - 1)
    headings = list(map(printable, table.headings))
    text = tabulate(
        table.texts(), headings, "latex_booktabs", disable_numparse=True, colalign=aligned
    )
    return text.translate(str.maketrans(_IN_LATEX)) + "\n"


def _write_pdf(path: Path, figure: Figure) -> None:
    # Journals refuse the fonts that Matplotlib embeds by default.
    with replacing(path) as file, drawing(**{"pdf.fonttype": 42}):
        figure.savefig(file, format="pdf", dpi=300, metadata={"CreationDate": None})


_WRITERS: dict[str, Callable[[Path, Any], object]] = {
    ".pdf": _write_pdf,
    ".csv": lambda path, table: write_table(path, *table.for_a_spreadsheet()),
    ".md": lambda path, table: write_text(path, as_markdown(table, for_a_file=True)),
    ".tex": lambda path, table: write_text(path, as_latex(table)),
}


def write_files(folder: Path, contents: Mapping[str, Figure | Table | None]) -> int:
    """A PDF for each figure and a CSV for each table."""
    suffixes = {name: ".csv" if isinstance(x, Table) else ".pdf" for name, x in contents.items()}
    files = {f"{name}{suffixes[name]}": x for name, x in contents.items() if x}
    _write(folder, files)
    return len(files)


@dataclasses.dataclass(frozen=True)
class Results:
    """What a command leaves: JSON and a plot beside it, and in `folder` the files for a paper.

    It is made before the work starts, and refuses any file that is in the way.
    """

    path: Path
    is_ours: Callable[[Any], bool]
    folder: Path

    def __post_init__(self) -> None:
        if self.path.suffix.lower() != ".json" or self.path.is_dir():
            raise InputError(f"--output must name a .json file, not {self.path}.")
        require_replaceable_results(self.path, self.is_ours)
        _require_replaceable(self.folder, self._for_a_paper(None, None))

    def write(self, record: object, table: Table, figure: Figure) -> str:
        """Gives a line that says where they are."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_json(self.path, record)
        with drawing():
            write_plot(self.path.with_suffix(".png"), figure)
        _write(self.folder, self._for_a_paper(table, figure))
        stem = self.folder / self.path.stem
        return f"Wrote {self.path} with its .png, {stem}.pdf, and {stem}_table.md, .csv and .tex."

    def _for_a_paper(self, table: Table | None, figure: Figure | None) -> dict[str, Any]:
        tables = {f"{self.path.stem}_table{suffix}": table for suffix in (".md", ".csv", ".tex")}
        return {**tables, f"{self.path.stem}.pdf": figure}


def _write(folder: Path, files: Mapping[str, Figure | Table]) -> None:
    written = _require_replaceable(folder, files)
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        _WRITERS[(path := folder / name).suffix](path, content)
        write_json(folder / _WRITTEN, written := sorted({*written, _digest(path)}))


def _require_replaceable(folder: Path, names: Collection[str]) -> list[str]:
    """Gives the digests of all that has been written there."""
    written: list[str] = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        written = list(json.loads((folder / _WRITTEN).read_bytes()))
    for name in names:
        require_replaceable(folder / name, lambda path: _digest(path) in written)
    return written


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()

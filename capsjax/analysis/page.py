"""Sections of figures and tables, as one HTML page or as a file for each."""

import base64
import contextlib
import hashlib
import html
import io
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from tabulate import tabulate

from capsjax.files import replacing, write_json
from capsjax.messages import printable
from capsjax.outputs import require_replaceable, write_table
from capsjax.tasks.tables import Section, Table

OPENING = '<!doctype html><html lang="en"><meta charset="utf-8">'

_WRITTEN = ".capsjax_files.json"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 46rem; margin: 2rem auto; padding: 0 1rem;
  color: #222; background: white; overflow-wrap: break-word }
h2 { margin: 2.2rem 0 0 } p { margin: .3rem 0 .8rem } li { margin: .3rem 0 }
div { overflow-x: auto } img { max-width: 100% }
table { border-collapse: collapse; font-size: .9rem }
td, th { padding: .2rem .5rem; border-bottom: 1px solid #ddd; text-align: left }
td:first-child { overflow-wrap: anywhere; min-width: 6.5rem } small { white-space: nowrap }
@media (max-width: 32rem) { body { padding: 0 .5rem } table { font-size: .65rem }
  td, th { padding: .2rem .12rem } th { overflow-wrap: anywhere } small { white-space: normal }
  td:first-child { min-width: 3.5rem } }
"""


def as_html(title: str, lead: str, findings: Sequence[str], sections: Sequence[Section]) -> str:
    parts = [
        f"{OPENING}<title>{_escaped(title)}</title>",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<style>{_STYLE}</style>",
        f"<h1>{_escaped(title)}</h1><p>{_escaped(lead)}</p>",
        f"<ul>{''.join(f'<li>{_escaped(finding)}</li>' for finding in findings)}</ul>",
    ]
    for _, heading, reading, content in sections:
        if isinstance(content, Table):
            body = str(tabulate(content.texts(), content.headings, "html", disable_numparse=True))
            body = re.sub(r"\([\d.]+–[\d.%]+\)", r"<small>\g<0></small>", body)
        elif content:
            body = _image(content, heading)
        else:
            continue
        parts.append(f"<h2>{heading}</h2><p>{_escaped(reading)}</p><div>{body}</div>")
    return "\n".join([*parts, "</html>\n"])


def write_files(folder: Path, contents: Mapping[str, Figure | Table | None]) -> int:
    """A PDF for each figure and a CSV for each table. Only what was written before is replaced."""
    suffixes = {name: ".csv" if isinstance(x, Table) else ".pdf" for name, x in contents.items()}
    files = {folder / f"{name}{suffixes[name]}": x for name, x in contents.items() if x}
    written: list[str] = []
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        written = list(json.loads((folder / _WRITTEN).read_bytes()))
    for path in files:
        require_replaceable(path, lambda path: _digest(path) in written)
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        if isinstance(content, Table):
            write_table(path, *content.for_a_spreadsheet())
        else:
            # Journals refuse the fonts that Matplotlib embeds by default.
            with replacing(path) as file, _drawing(**{"pdf.fonttype": 42}):
                content.savefig(file, format="pdf", dpi=300, metadata={"CreationDate": None})
        write_json(folder / _WRITTEN, written := sorted({*written, _digest(path)}))
    return len(files)


def _image(figure: Figure, description: str) -> str:
    # Names stay text in the figures, so the browser finds the letters that Matplotlib's font lacks.
    with _drawing(**{"svg.fonttype": "none"}):
        figure.savefig(svg := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    data = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{data}">'


@contextlib.contextmanager
def _drawing(**settings: object) -> Iterator[None]:
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()

"""Sections of figures and tables, as one HTML page."""

import base64
import html
import io
import re
from collections.abc import Sequence

from matplotlib.figure import Figure
from tabulate import tabulate

from capsjax.analysis.drawing import drawing
from capsjax.messages import printable
from capsjax.tasks.tables import Section, Table

OPENING = '<!doctype html><html lang="en"><meta charset="utf-8">'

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


def _image(figure: Figure, description: str) -> str:
    # Names stay text in the figures, so the browser finds the letters that Matplotlib's font lacks.
    with drawing(**{"svg.fonttype": "none"}):
        figure.savefig(svg := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    data = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{data}">'


def _escaped(text: str) -> str:
    return html.escape(printable(text))

"""One self-contained HTML page about a trained model."""

import base64
import html
import io
import warnings
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from capsjax.analysis import figures
from capsjax.analysis.health import capsule_health
from capsjax.analysis.robustness import robustness
from capsjax.data.dataset import Split
from capsjax.inference.classifier import Classifier
from capsjax.messages import printable
from capsjax.tasks.tally import Tally, describe_copies, describe_measures

_MOST_IMAGES, _MOST_VALUES = 512, 2**23
_OPENING = '<!doctype html><html lang="en"><meta charset="utf-8">'
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 46rem; margin: 2rem auto; padding: 0 1rem;
  color: #222; background: white; overflow-wrap: break-word }
h2 { margin: 2.2rem 0 0 } p { margin: .3rem 0 .8rem } div { overflow-x: auto }
img { width: 100% } table { border-collapse: collapse; white-space: nowrap }
td, th { padding: .2rem .6rem; border-bottom: 1px solid #ddd }
"""


def render_report(model: Classifier, run: Path, test: Split) -> str:
    tally = model.evaluate(test)
    measures = describe_measures(tally.task, tally.measures("test"), "test")
    without_copies = describe_copies(tally.task, tally.measures("test"))
    title = html.escape(printable(f"{model.config.model.name}: {run.resolve().name}"))
    count = np.clip(_MOST_VALUES // np.prod(model.preprocessing.shape), 16, _MOST_IMAGES)
    sample = test.take(np.random.default_rng(0).permutation(len(test))[:count])
    parts = [
        f"{_OPENING}<title>{title}</title>",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<style>{_STYLE}</style>",
        f"<h1>{title}</h1><p>{test.role.capitalize()} {measures}, on "
        f"{tally.count:,} images. The pictures and diagnostics use {len(sample):,} of them.</p>",
        *([f"<p>{without_copies}</p>"] if without_copies else []),
    ]
    # Names stay text in the figures, so the browser finds the letters that Matplotlib's font lacks.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for heading, reading, content in _sections(model, run, tally, sample):
            if content:
                body = content if isinstance(content, str) else _image(content, heading)
                parts.append(f"<h2>{heading}</h2><p>{reading}</p><div>{body}</div>")
    return "\n".join([*parts, "</html>\n"])


def is_report(path: Path) -> bool:
    page = path.read_text("utf-8")
    return page.startswith(_OPENING) and "The pictures and diagnostics use" in page


def _sections(
    model: Classifier, run: Path, tally: Tally, sample: Split
) -> Iterator[tuple[str, str, Figure | str | None]]:
    images, labels = np.asarray(sample.images), np.asarray(sample.labels)
    yield (
        "Training",
        "If validation lags far behind training, the model is learning the images by heart.",
        figures.plot_curves(run),
    )
    yield (
        "Confusion",
        "Each row is a true class, and whatever lies off the diagonal is a mistake.",
        figures.plot_confusion(model, tally),
    )
    yield (
        "The worst mistakes",
        "Each image has the truth and then the prediction, and wrong labels often show up here.",
        figures.plot_mistakes(model, images, labels),
    )
    yield (
        "Reconstructions",
        "What the decoder can redraw is what the winning capsule has kept of the image.",
        figures.plot_reconstructions(model, images),
    )
    yield (
        "Pose dimensions",
        "Along each strip one entry of the first image's pose changes, to show what it encodes.",
        figures.plot_pose_sweep(model, images[0]),
    )
    yield (
        "Couplings",
        "Red parts of the image give the predicted class more than an equal share, and blue less.",
        figures.plot_couplings(model, images),
    )
    health = capsule_health(model, images)
    headings = ("layer", "mean length", "dead", "entropy", "variation", "changed")
    formats = ("", ".2f", ".0%", ".3f", ".3f", ".1%")
    rows = [(name, *layer.values()) for name, layer in health.items()]
    yield (
        "Capsule health",
        "Routing does nothing in a layer whose couplings have an entropy near 1 and a variation "
        "between images near 0, and whose later passes have changed no predictions.",
        str(tabulate(rows, headings, "html", formats, missingval="–")) if rows else None,
    )
    measure = tally.task.merit_name.capitalize() if tally.task.is_per_pixel else "accuracy"
    yield (
        "Rotation, shift and scale",
        "The flatter a curve, the less the model minds that change to the test images.",
        figures.plot_robustness(robustness(model, images, labels), measure),
    )


def _image(figure: Figure, description: str) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    data = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{data}">'

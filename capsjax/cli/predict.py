"""Classify images or scans, or find their masks."""

import argparse
from pathlib import Path

from tabulate import tabulate

import capsjax
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.messages import printable, waiting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("paths", nargs="+", help="image files or scans, and folders of them")
    parser.add_argument("--output", help="a .csv file; for masks, a folder (default: masks)")
    parser.add_argument("--skip-unreadable", action="store_true")
    parser.add_argument(
        "--probabilities", action="store_true", help="calibrated, in place of the scores"
    )


def run(options: argparse.Namespace) -> None:
    from capsjax.inference import mask_files, predictions
    from capsjax.inference.inputs import find_files

    model = capsjax.load(options.run)
    paths = find_files(options.paths, model.description)
    results = model.predict_files(paths, options.skip_unreadable)
    output, task = options.output and local_path(options.output), model.description.task
    if options.probabilities:
        calibration = model.calibrated()
        results = ((x, calibration.probabilities(task, y[None])[0]) for x, y in results)
    if task.is_per_pixel:
        folder = output or Path("masks")
        with waiting(f"Segmenting {len(paths):,} images", has_a_bar=task.is_patched):
            count = mask_files.write_masks(model, paths, folder, options.skip_unreadable)
        print(f"Wrote {count:,} masks to {folder}.")
    elif output:
        if output.suffix.lower() != ".csv":
            raise InputError(f"--output must name a .csv file, not {output}.")
        with waiting(f"Scoring {len(paths):,} images"):
            count = predictions.write_csv(output, model, results)
        print(f"Wrote {count:,} rows to {output}.")
    else:
        rows = [(str(x), predictions.verdict(model, y), f"{y.max():.3f}") for x, y in results]
        cells = [list(map(printable, row)) for row in rows]
        headings = "path", "class", "probability" if options.probabilities else "score"
        print(tabulate(cells, headings, disable_numparse=True))

"""Classify image files, or find their masks."""

import argparse
from pathlib import Path

from tabulate import tabulate

import capsjax
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.messages import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("paths", nargs="+", help="image files, and folders of them")
    parser.add_argument("--output", help="a .csv file; for masks, a folder (default: masks)")
    parser.add_argument("--skip-unreadable", action="store_true")


def run(options: argparse.Namespace) -> None:
    from capsjax.inference import predictions
    from capsjax.inference.inputs import find_pictures

    model, paths = capsjax.load(options.run), find_pictures(options.paths)
    results = model.predict_files(paths, options.skip_unreadable)
    output = options.output and local_path(options.output)
    if (task := model.description.task).is_per_pixel:
        count = predictions.write_masks(folder := output or Path("masks"), task, paths, results)
        print(f"Wrote {count:,} masks to {folder}.")
    elif output:
        if output.suffix.lower() != ".csv":
            raise InputError(f"--output must name a .csv file, not {output}.")
        print(f"Wrote {predictions.write_csv(output, model, results):,} rows to {output}.")
    else:
        rows = [(str(x), predictions.verdict(model, y), f"{y.max():.3f}") for x, y in results]
        cells = [list(map(printable, row)) for row in rows]
        print(tabulate(cells, ("path", "class", "score"), disable_numparse=True))

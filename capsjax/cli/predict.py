"""Give the classes, values or masks of images, scans or signals."""

import argparse
from pathlib import Path

import numpy as np
from tabulate import tabulate

import capsjax
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.messages import printable, waiting
from capsjax.tasks.structures import Structures


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument(
        "paths", nargs="+", help="image files, scans or signals, and folders of them"
    )
    parser.add_argument("--output", help="a .csv file; for masks, a folder (default: masks)")
    parser.add_argument("--skip-unreadable", action="store_true")
    parser.add_argument(
        "--probabilities", action="store_true", help="calibrated, in place of the scores"
    )


def run(options: argparse.Namespace) -> None:
    from capsjax.inference import inputs, mask_files, predictions

    model, output = capsjax.load(options.run), options.output and local_path(options.output)
    converted = model.as_probabilities() if options.probabilities else np.asarray
    segments = isinstance(model.description.task, Structures)
    index = inputs.find_inputs(model.description, options.paths, sifts_files=segments)
    cases, count = (
        inputs.Inputs(model.description, index, options.skip_unreadable),
        len(index.entries),
    )
    if segments:
        with waiting(f"Segmenting {count:,} images", has_a_bar=True):
            count = mask_files.write_masks(model, cases, folder := output or Path("masks"))
        print(f"Wrote {count:,} masks to {folder}.")
        return
    scored = model.view.scores_of_cases(model.scorer(), cases)
    results = ((x.files.entry.name, converted(y[None])[0]) for x, y in scored if x.files)
    if output:
        if output.suffix.lower() != ".csv":
            raise InputError(f"--output must name a .csv file, not {output}.")
        with waiting(f"Scoring {count:,} images", has_a_bar=True):
            count = predictions.write_csv(output, model, results)
        print(f"Wrote {count:,} rows to {output}.")
    else:
        rows = [(x, model.labelling("Predictions").in_brief(y)) for x, y in results]
        cells = [list(map(printable, (name, *brief.values()))) for name, brief in rows]
        headings = ["path", *map(printable, rows[0][1])]
        headings[-1] = "probability" if options.probabilities else headings[-1]
        print(tabulate(cells, headings, disable_numparse=True))

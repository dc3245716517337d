"""Show where a model looked, on a copy of each image or signal."""

import argparse
from pathlib import Path
from typing import cast

import capsjax
from capsjax.data.index import Entry
from capsjax.data.read.case import CaseFiles
from capsjax.files import local_path
from capsjax.messages import log, waiting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("paths", nargs="+", help="images or signals, and folders of them")
    parser.add_argument(
        "--class", dest="class_name", help="or target (default: the predicted, or the first)"
    )
    parser.add_argument("--output", default="heat_maps", help="a folder (default: heat_maps)")


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis import heat
    from capsjax.analysis.galleries import gallery_for
    from capsjax.inference.mask_files import new_files

    heat.require_heat_maps(model := capsjax.load(options.run))
    files = (cases := model.read(options.paths)).checked_files()
    targets = new_files({_named(x.entry): ".png" for x in files}, local_path(options.output))
    gallery, task = gallery_for(model.preprocessing.axes), model.labelling("Heat maps")
    for case in cases:
        entry = cast(CaseFiles, case.files).entry
        with waiting(f"Hiding each part of {entry.name}"):
            found = heat.at_the_models_size(model, case.pixels, options.class_name)
        gallery.write_heat_map(
            target := targets[_named(entry)], case, model.view.case_format, found.heat
        )
        log.info(f"{target}: red {task.red_means(model.class_names[found.number])}.")


def _named(entry: Entry) -> Path:
    """Each line of a table gets a file."""
    return entry.path.with_stem(f"{entry.path.stem}_{entry.row.line}") if entry.row else entry.path

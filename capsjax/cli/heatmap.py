"""Show where a classifier looked, on a copy of each image."""

import argparse
from typing import cast

import numpy as np

import capsjax
from capsjax.data.formats import pictures
from capsjax.data.read.case import CaseFiles
from capsjax.files import local_path
from capsjax.messages import log, waiting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("paths", nargs="+", help="image files, and folders of them")
    parser.add_argument("--class", dest="class_name", help="default: the predicted one")
    parser.add_argument("--output", default="heat_maps", help="a folder (default: heat_maps)")


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis import heat
    from capsjax.inference.mask_files import new_files

    heat.require_heat_maps(model := capsjax.load(options.run))
    files = (cases := model.read(options.paths)).checked_files()
    targets = new_files({x.entry.path: ".png" for x in files}, local_path(options.output))
    for case in cases:
        own = cast(CaseFiles, case.files)
        with waiting(f"Hiding each part of {own.entry.path}"):
            values, number = heat.at_the_models_size(model, case.pixels, options.class_name)
        pixels = own.pixels(model.view.case_format._replace(sides=()))
        shown = heat.overlay(pixels, pictures.conform(values[..., None], (*own.sides, 1))[..., 0])
        pictures.write_png(
            target := targets[own.entry.path], (255 * shown).round().astype(np.uint8)
        )
        log.info(f"{target}: red speaks for {model.class_names[number]}, and blue against.")

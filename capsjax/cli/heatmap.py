"""Show where a classifier looked, on a copy of each image."""

import argparse

import numpy as np
from PIL import Image

import capsjax
from capsjax.files import local_path
from capsjax.messages import log, waiting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("paths", nargs="+", help="image files, and folders of them")
    parser.add_argument("--class", dest="class_name", help="default: the predicted one")
    parser.add_argument("--output", default="heat_maps", help="a folder (default: heat_maps)")


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis import heat
    from capsjax.data import pictures
    from capsjax.inference.inputs import find_pictures
    from capsjax.inference.mask_files import new_files

    heat.require_heat_maps(model := capsjax.load(options.run))
    paths = find_pictures(options.paths)
    for path, target in new_files(paths, local_path(options.output), ".png").items():
        with waiting(f"Hiding each part of {path}"):
            values, number = heat.at_the_models_size(model, model.read(path), options.class_name)
        sides = pictures.read_header(path)[:2]
        pixels = pictures.read_picture(path, (*sides, model.preprocessing.shape[-1]))
        shown = heat.overlay(pixels, pictures.conform(values[..., None], (*sides, 1))[..., 0])
        target.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * shown).round().astype(np.uint8)).save(target)
        log.info(f"{target}: red speaks for {model.class_names[number]}, and blue against.")

"""Tiny data sets on disk, and a way to follow the flags that an error offers."""

import re
import shlex
import zlib

import numpy as np
from scipy import ndimage

from capsjax.data.reading import Reading
from capsjax.data.sources import load_dataset

from helpers import save_image

SIDE = 16


def noise(seed, shape=(SIDE, SIDE, 3)):
    seed = zlib.crc32(str(seed).encode())
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def photo(seed, side=64):
    """Smooth shapes with some grain."""
    random = np.random.default_rng(seed)
    layers = [
        x * ndimage.gaussian_filter(random.normal(size=(side, side, 3)), (x, x, 1))
        for x in (1, 3, 8)
    ]
    pixels = sum(layers)
    return np.uint8((128 + 45 * pixels / pixels.std()).clip(0, 255))


def block(side=8, inside=255, outside=0, start=4):
    """By default, a quarter of the mask."""
    mask = np.full((SIDE, SIDE), outside, np.uint8)
    mask[start : start + side, start : start + side] = inside
    return mask


def build(root, files, count=6):
    """Each name is written `count` times, with its {} filled in. Its content is a mask, a list's
    lines, or None for noise. In a list, each line with braces is repeated."""
    for name, content in files.items():
        if isinstance(content, str):
            lines = (
                line.format(n, n % 2, 1 - n % 2, "ab"[n % 2])
                for line in content.split("\n")
                for n in range(count if "{" in line else 1)
            )
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text("\n".join(lines), "utf-8")
            continue
        for n in range(count):
            path = name.format(n)
            save_image(root / path, noise(path) if content is None else content)
    return root


def read(source, flags=""):
    said = {}
    for flag in shlex.split(flags):
        key, _, value = flag.removeprefix("--").removeprefix("config.data.").partition("=")
        said[key.replace("-", "_")] = int(value) if key in ("axes", "channels") else value or True
    return load_dataset(said.pop("data", source), Reading(**said))


def offers(error):
    """The flags of each reading that an error lists."""
    return [re.split(r"\s{2,}", line.strip())[0] for line in str(error).split("\n")[1:]]


def outline(data):
    """The classes, or the share of foreground; and the size of each split."""
    counts = {name: len(split) for name, split in data.splits.items()}
    if data.task.name != "structures":
        return " ".join(data.class_names), counts
    pixels = sum(data.class_counts(name) for name in data.splits)
    return pixels[1:].sum() / pixels.sum(), counts


def said(data):
    return "\n".join([*data.account, *data.notes])

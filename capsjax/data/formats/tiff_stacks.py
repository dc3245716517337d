"""TIFF files whose pages are the planes of a volume, as a microscope's are."""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from capsjax.data.formats import bands
from capsjax.data.formats.scan import Scan

_MILLIMETRES = {"micron": 1e-3, "um": 1e-3, "µm": 1e-3, "\\u00B5m": 1e-3, "nm": 1e-6}


def is_a_stack(path: Path) -> bool:
    """Bands, thumbnails and the levels of a pyramid make none."""
    with contextlib.suppress(*bands.FAULTS, OSError, ValueError), tifffile.TiffFile(path) as file:
        axes, shape = file.series[0].axes, file.series[0].shape
        return len(axes) > 2 and bands.band_axis(axes, shape) is None
    return False  # Reading it names the fault.


def open_scan(path: Path) -> Scan:
    from capsjax.data.formats.grid import Grid

    with tifffile.TiffFile(path) as file:
        axes, shape, spacing = file.series[0].axes, file.series[0].shape, _spacing(path, file)
    depths = [n for n, axis in enumerate(axes) if axis not in "YXCS"]
    if len(depths) != 1:
        raise ValueError(
            f"its axes are {axes}. A stack has one beside its rows, columns and colours"
        )
    order = [*depths, axes.index("Y"), axes.index("X")]
    sides = [shape[axis] for axis in order]

    def read() -> np.ndarray:
        planes = np.moveaxis(tifffile.imread(path, series=0), order, (0, 1, 2))
        return np.asarray(planes, np.float32).reshape(*sides, -1)

    channels = int(np.prod(shape) // np.prod(sides))
    note = "The pages of a TIFF are read as the planes of a volume."
    return Scan(Grid.of_planes(sides, spacing), channels, read, False, is_placed=False, note=note)


def _spacing(path: Path, file: Any) -> list[float]:
    """From the JSON file that nnU-Net keeps beside a case, or from OME's or ImageJ's header."""
    for stem in (path.stem, path.stem.rpartition("_")[0]):
        with contextlib.suppress(FileNotFoundError, KeyError):
            depth, height, width = json.loads(path.with_name(f"{stem}.json").read_bytes())[
                "spacing"
            ]
            return [depth, height, width]
    if file.is_ome:
        with contextlib.suppress(KeyError, TypeError):
            pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
            unit = _MILLIMETRES.get(pixels.get("PhysicalSizeXUnit", "µm"), 1)
            return [unit * pixels[f"PhysicalSize{axis}"] for axis in "ZYX"]
    if "spacing" in (facts := file.imagej_metadata or {}):
        unit, (across, down) = _MILLIMETRES.get(facts.get("unit", ""), 1), file.pages[0].resolution
        return [unit * facts["spacing"], unit / down, unit / across]
    return [1, 1, 1]

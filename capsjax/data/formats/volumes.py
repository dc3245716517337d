"""Reading a case's volumes and masks upright."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Int

from capsjax.data.formats import intensities
from capsjax.data.formats.scan import Scan
from capsjax.data.formats.scan_files import open_scan
from capsjax.errors import Unreadable

if TYPE_CHECKING:
    from capsjax.data.formats.grid import Grid


class Volume(NamedTuple):
    """The scans of one case, on one grid. Their channels follow each other."""

    paths: Sequence[Path]
    scans: Sequence[Scan]

    @classmethod
    def open(cls, paths: Sequence[Path]) -> "Volume":
        first, *others = scans = [open_scan(path) for path in paths]
        for path, scan in zip(paths[1:], others, strict=True):
            if difference := scan.grid.difference(first.grid):
                raise Unreadable(f"{path}: {difference}, beside {paths[0].name}. Register them")
        return cls(paths, scans)

    @property
    def grid(self) -> "Grid":
        return self.scans[0].grid

    @property
    def channels(self) -> int:
        return sum(scan.channels for scan in self.scans)

    def read(self) -> intensities.Voxels:
        parts = [_finite(path, scan) for path, scan in zip(self.paths, self.scans, strict=True)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)

    @property
    def stated_as_ct(self) -> list[bool | None]:
        """For each channel, if its header says."""
        return [scan.is_ct for scan in self.scans for _ in range(scan.channels)]

    def open_mask(self, path: Path) -> Scan:
        """It takes its image's geometry if its header has none, or one of the image's own."""
        mask, image = open_scan(path), self.scans[0]
        is_a_copy = any(
            np.allclose(x, y, atol=1e-4) for x in mask.affines[:1] for y in image.affines
        )
        if (is_a_copy or not mask.is_placed) and mask.grid.stored_sides == self.grid.stored_sides:
            mask = mask._replace(grid=self.grid)
        if difference := mask.grid.difference(self.grid):
            raise Unreadable(
                f"{path}: it does not fit its image, as {difference}. Resample it to fit"
            )
        if mask.channels != 1:
            raise Unreadable(f"{path}: it has {mask.channels} channels, and a mask has one")
        return mask

    def read_mask(self, path: Path) -> Int[np.ndarray, "depth height width"]:
        return whole_numbers(_finite(path, self.open_mask(path))[..., 0], str(path))


def whole_numbers(mask: np.ndarray, name: str) -> Int[np.ndarray, "..."]:
    """Masks are often saved as floats."""
    if mask.dtype.kind != "f":
        return mask.astype(np.uint8) if mask.dtype == bool else mask
    if not abs((rounded := mask.round()) - mask).max() < 0.01 or abs(rounded).max() > 2**24:
        raise Unreadable(f"{name}: a volume's mask must hold whole numbers, one for each class")
    return rounded.astype(np.int32)


def _finite(path: Path, scan: Scan) -> intensities.Voxels:
    if not np.isfinite(voxels := scan.read()).all():
        raise Unreadable(f"{path}: it holds NaN or infinite values")
    return scan.grid.upright(voxels)

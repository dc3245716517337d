"""Masks without a geometry, beside DICOM series, which have no order of axes of their own."""

import contextlib
import itertools
from collections.abc import Sequence

import numpy as np

from capsjax.data.formats.masks import contrast_of
from capsjax.data.formats.scan_files import is_dicom, open_scan
from capsjax.data.read.case import ScanFiles
from capsjax.errors import InputError, Unreadable

_SAMPLED, _CLEARLY_BETTER = 5, 1.3
_CHANGES = ("rows and columns swapped", "columns reversed", "rows reversed", "slices reversed")
_ORDERS = list(itertools.product((False, True), repeat=len(_CHANGES)))


def check_bare_masks(files: Sequence[ScanFiles]) -> list[str]:
    """Refuses masks that follow their images' edges better in another order. Gives any note."""
    series = [x for x in files if x.entry.path.is_dir() or is_dicom(x.entry.path)]
    placed = (x for x in series if x.entry.masks and x.volume.scans[0].is_placed)
    bare, contrasts = [x for x in placed if not open_scan(x.entry.masks[0]).is_placed], []
    for case in bare[:: len(bare) // _SAMPLED + 1]:
        with contextlib.suppress(Unreadable):  # It is named when it is read again.
            levels, mask = case.volume.scans[0].read(), open_scan(case.entry.masks[0]).read()
            contrasts += [_in_each_order(mask[..., 0] > 0, levels[..., 0])] if mask.any() else []
    if contrasts:
        each = np.array(contrasts)
        best = each.sum(0).argmax()
        if 2 * (each[:, best] > _CLEARLY_BETTER * each[:, 0]).sum() > len(each):
            changes = " and ".join(itertools.compress(_CHANGES, _ORDERS[best]))
            raise InputError(
                f"{bare[0].entry.masks[0]} and the masks like it have no geometry, and fit their "
                f"DICOM series better with their {changes}. Save each with the affine of the "
                "volume that it was drawn on, or in the order [column, row, slice], with "
                "the slices in the order of their positions."
            )
    return [
        f"{len(bare):,} masks have no geometry, and are taken to be [column, row, slice] of their "
        "series. Check on the sheet of `inspect` that they lie on their structures."
    ] * bool(bare)


def _in_each_order(mask: np.ndarray, levels: np.ndarray) -> list[float]:
    def contrast(is_swapped: bool, *are_reversed: bool) -> float:
        turned = mask.swapaxes(0, 1) if is_swapped else mask
        turned = np.flip(turned, tuple(np.flatnonzero(are_reversed)))
        return contrast_of(turned, levels) if turned.shape == levels.shape else 0

    return list(itertools.starmap(contrast, _ORDERS))

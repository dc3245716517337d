"""What is known of a scan before its voxels are read, whatever its format."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

if TYPE_CHECKING:
    from capsjax.data.formats.grid import Grid


class Scan(NamedTuple):
    """Nothing else of a header is kept, and so nothing about the patient.

    Attributes:
        read: gives the voxels in the stored order, rescaled, and with bright for dense.
        is_ct: None if the header does not say.
        is_placed: whether the header says where the voxels lie. Many programs save a mask without.
        affines: each that the header holds, as it stands there. The first is the one that counts.
        note: what was decided about it.
        has_unit_steps: its affine has steps of 1, and the grid has the header's other spacing.
    """

    grid: "Grid"
    channels: int
    read: Callable[[], Float[np.ndarray, "i j k channels"]]
    is_ct: bool | None = None
    is_placed: bool = True
    affines: tuple[Float[np.ndarray, "4 4"], ...] = ()
    note: str = ""
    has_unit_steps: bool = False

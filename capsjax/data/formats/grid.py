"""Where a scan's voxels lie in the patient, and turning them to one order of axes."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from nibabel import affines, orientations

from capsjax.messages import times

# Depth runs from foot to head, height from front to back, and width from the patient's right to
# left. A plane of the upright array is then an axial slice, as radiologists view it.
_UPRIGHT = orientations.axcodes2ornt("SPL")
_MOST_VOXELS_APART = 0.5
LPS_TO_RAS = np.diag([-1, -1, 1, 1])  # DICOM and ITK count to the left and the back.


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """`affine` takes an index of the stored array to millimetres, to the right, front and head."""

    stored_sides: tuple[int, ...]
    affine: Float[np.ndarray, "4 4"]

    def __post_init__(self) -> None:
        if not np.isfinite(self.affine).all() or np.linalg.matrix_rank(self.affine[:3, :3]) < 3:
            raise ValueError("its header gives its voxels no size or no direction")

    @classmethod
    def of_planes(cls, sides: Sequence[int], spacing: Sequence[float]) -> "Grid":
        """For a stack that lies nowhere, and is stored as depth, height and width."""
        upright = np.array([[0, 0, -1, 0], [0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
        return cls(tuple(sides), upright @ np.diag([*spacing, 1.0]))

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(self.stored_sides[axis] for axis in np.argsort(self._turn[:, 0]))

    @property
    def spacing(self) -> tuple[float, ...]:
        """Rounded, since a header holds it in single precision."""
        return tuple(float(f"{x:.5g}") for x in affines.voxel_sizes(self._upright_affine))

    def upright(self, stored: np.ndarray) -> np.ndarray:
        return np.asarray(orientations.apply_orientation(stored, self._turn))

    def as_stored(self, upright: np.ndarray) -> np.ndarray:
        back = orientations.ornt_transform(_UPRIGHT, orientations.io_orientation(self.affine))
        return np.asarray(orientations.apply_orientation(upright, back))

    def difference(self, other: "Grid") -> str | None:
        """Why another's voxels are not at the same places, in whatever order it stores them."""
        if self.sides != other.sides:
            ours, theirs = times(self.stored_sides), times(other.stored_sides)
            if ours != theirs:
                return f"it has {ours} voxels against {theirs}"
            return "its axes point in other directions"
        corners = np.array(list(itertools.product(*((0, side - 1) for side in self.sides))))
        to_theirs = np.linalg.inv(other._upright_affine) @ self._upright_affine
        apart = abs(affines.apply_affine(to_theirs, corners) - corners).max()
        return f"it lies up to {apart:.3g} voxels away" if apart > _MOST_VOXELS_APART else None

    @functools.cached_property
    def _turn(self) -> np.ndarray:
        return orientations.ornt_transform(orientations.io_orientation(self.affine), _UPRIGHT)

    @property
    def _upright_affine(self) -> Float[np.ndarray, "4 4"]:
        return self.affine @ orientations.inv_ornt_aff(self._turn, self.stored_sides)

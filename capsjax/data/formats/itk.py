"""Reading MetaImage and NRRD files, with SimpleITK."""

from pathlib import Path

import numpy as np
import SimpleITK

from capsjax.data.formats.grid import LPS_TO_RAS, Grid
from capsjax.data.formats.scan import Scan


def open_scan(path: Path) -> Scan:
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError:  # Its messages are about ITK's own source.
        raise ValueError("its header is damaged") from None
    if (axes := reader.GetDimension()) > 3:
        raise ValueError(f"it has {axes} axes. Convert it to NIfTI, whose fourth holds channels")
    affine, sides = np.eye(4), (*reader.GetSize(), 1, 1)[:3]
    affine[:axes, :axes] = np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing()
    affine[:axes, 3] = reader.GetOrigin()

    def read() -> np.ndarray:
        try:
            planes = SimpleITK.GetArrayFromImage(reader.Execute())
        except RuntimeError:
            raise ValueError("its voxels are missing or cut short") from None
        return np.asarray(planes, np.float32).reshape(*sides[::-1], -1).swapaxes(0, 2)

    grid, is_placed = Grid(sides, LPS_TO_RAS @ affine), bool((affine != np.eye(4)).any())
    return Scan(grid, reader.GetNumberOfComponents(), read, is_placed=is_placed)

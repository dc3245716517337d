"""Fitting images of any size to a model's windows."""

from capsjax.errors import InputError, require_examples
from capsjax.models.contract import Images
from capsjax.ops.maps import repeat_edges


def padded(images: Images, smallest: int = 1, multiple: int = 1, volumes: bool = False) -> Images:
    """Repeats the end of each axis until its side suits the model's windows."""
    if images.ndim != 4 and not (volumes and images.ndim == 5):
        also = ", or have a depth before the height" if volumes else ""
        raise InputError(
            f"Images must be [batch, height, width, channels]{also}, not {images.shape}."
        )
    require_examples(images.shape)
    pads = [(0, max(smallest - side, -side % multiple)) for side in images.shape[1:-1]]
    return repeat_edges(images, *pads)

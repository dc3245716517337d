"""DeepCaps (Rajasegaran et al., 2019), on which the paper's network is built."""

from collections.abc import Sequence

from capsjax.models.rescaps import ResCaps


class DeepCaps(ResCaps):
    """A preset of `ResCaps`, published for images of 32×32 and 64×64."""

    strides: Sequence[int] = (2, 2, 2, 2)
    last_dim: int = 8
    norm_after_relu: bool = True
    skip_layers: bool = True
    class_cells: int = 2
    decoder: str = "conv"

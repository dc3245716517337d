"""What a classifier returns."""

from typing import NamedTuple

from jaxtyping import Array, Float


class Output(NamedTuple):
    """The class capsules' lengths and poses, and the decoder's image if there is a decoder."""

    scores: Float[Array, "batch classes"]
    poses: Float[Array, "batch classes dim"]
    reconstruction: Float[Array, "batch height width channels"] | None

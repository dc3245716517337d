"""Group-equivariant capsules (Lenssen, Fey and Libuschewski, 2018)."""

from collections.abc import Sequence

import flax.linen as nn

from capsjax.layers.group import AlignedPooling, edge_capsules
from capsjax.models.contract import Images, Labels, Model, Output
from capsjax.models.padding import padded
from capsjax.ops.maps import resize


class GroupCaps(Model):
    """Edge directions, pooled down to one position. It always computes in float32.

    A quarter turn of the image turns the class poses and leaves the scores as they were.

    Attributes:
        types: the capsule types of each hidden layer. Images are resized so that the layers, which
            each halve the map, end at one position: to 32×32 for four hidden layers.
        iterations: the passes of the rule "group".
    """

    num_classes: int = 10
    types: Sequence[int] = (16, 32, 32, 64)
    iterations: int = 1

    head_layer = "classes"
    rule_fields = ()

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        side = 2 ** (len(self.types) + 1)
        capsules = edge_capsules(resize(padded(images), side, side))
        for number, types in enumerate(self.types, 1):
            capsules = AlignedPooling(types, self.iterations, name=f"layer{number}")(capsules)
        classes = AlignedPooling(self.num_classes, self.iterations, name="classes")(capsules)
        return Output(classes.activations[:, 0, 0], classes.poses[:, 0, 0])

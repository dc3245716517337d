"""Group-equivariant capsules (Lenssen, Fey and Libuschewski, 2018)."""

from collections.abc import Sequence

import flax.linen as nn
from jaxtyping import Array, Float

from capsjax.errors import InputError
from capsjax.layers.group import AlignedPooling, edge_capsules
from capsjax.layers.norm import batch_norm
from capsjax.layers.steered import SteeredConv
from capsjax.models.contract import SIDE_SCORES, Images, Labels, Output
from capsjax.models.logits import LogitModel
from capsjax.models.padding import padded
from capsjax.ops.maps import max_pool, resize
from capsjax.routing.capsules import Capsules


class _Features(nn.Module):
    channels: int
    axis_name: str | None

    @nn.compact
    def __call__(self, x: Array, capsules: Capsules, train: bool) -> Array:
        x = SteeredConv(self.channels, name="conv")(x, capsules)
        return nn.relu(batch_norm(x, train, self.axis_name))


class GroupCaps(LogitModel):
    """Edge directions, pooled down to one position. It always computes in float32.

    A quarter turn of the image turns the class poses and leaves the scores as they were.

    Attributes:
        types: the capsule types of each hidden layer. Images are resized so that the layers, which
            each halve the map, end at one position: to 32×32 for four hidden layers.
        iterations: the passes of the rule "group".
        features: the channels of the convolution path, for the edges and for each hidden layer,
            whose poses turn its kernels. That path then gives the scores, and the class capsules
            are trained beside it. If this is empty, there is no such path.
    """

    num_classes: int = 10
    types: Sequence[int] = (16, 32, 32, 64)
    iterations: int = 1
    features: Sequence[int] = ()

    head_layer = "classes"
    pass_fields = ("iterations",)

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        side = 2 ** (len(self.types) + 1)
        images = resize(padded(images), side, side)
        maps = [edge_capsules(images)]
        for number, types in enumerate(self.types, 1):
            maps.append(AlignedPooling(types, self.iterations, name=f"layer{number}")(maps[-1]))
        name = "class_capsules" if self.features else "classes"
        classes = AlignedPooling(self.num_classes, self.iterations, name=name)(maps[-1])
        scores, poses = classes.activations[:, 0, 0], classes.poses[:, 0, 0]
        if not self.features:
            return Output(scores, poses)
        self.sow(*SIDE_SCORES, scores)
        features = self._convolution_path(images, maps, train)
        return self.scored(nn.Dense(self.num_classes, name="classes")(features))

    @nn.nowrap
    def _convolution_path(
        self, x: Images, maps: Sequence[Capsules], train: bool
    ) -> Float[Array, "batch features"]:
        if len(self.features) != len(maps):
            raise InputError(f"features needs {len(maps)} entries, one more than types has.")
        for number, (channels, capsules) in enumerate(zip(self.features, maps, strict=True)):
            x = max_pool(x, (2, 2)) if number else x
            x = _Features(channels, self.axis_name, name=f"features{number}")(x, capsules, train)
        return x.mean((1, 2))

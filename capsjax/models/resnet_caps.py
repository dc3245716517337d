"""A ResNet with one capsule layer, in the style of the test bed of Paik, Kwak and Kim (2019)."""

import flax.linen as nn

from capsjax.errors import InputError, require_count
from capsjax.layers.routed import DenseCaps
from capsjax.models.contract import Images, Labels, Output
from capsjax.models.resnet import ResNetBody
from capsjax.ops.squash import squash


class ResNetCaps(ResNetBody):
    """The body's last map, read as capsules and routed to the classes.

    Attributes:
        dim: the dimension of both.
        rule, iterations: the routing.
    """

    depth: int = 34
    dim: int = 16
    rule: str = "dynamic"
    iterations: int = 3

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        require_count(dim=self.dim)
        x = self.features(images, train)
        if x.shape[-1] % self.dim:
            raise InputError(f"dim must divide the body's {x.shape[-1]} channels.")
        classes = DenseCaps(
            self.num_classes,
            self.dim,
            self.rule,
            self.iterations,
            init_scale=0.15,
            dtype=self.dtype,
            name="classes",
        )(squash(x.reshape(*x.shape[:-1], x.shape[-1] // self.dim, self.dim)))
        return Output(classes.activations, classes.poses)

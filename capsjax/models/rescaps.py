"""The paper's network: a residual stack of convolutional capsules."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from capsjax.errors import InputError, require_count, require_one_of
from capsjax.layers.common import identity
from capsjax.layers.conv import Conv, ConvNorm, ConvSquash
from capsjax.layers.decoder import ApartDecoder, ConvDecoder, Decoder, select_capsule
from capsjax.layers.norm import batch_norm
from capsjax.layers.routed import ConvCaps, DenseCaps
from capsjax.layers.routed_conv import RoutedConvSquash
from capsjax.layers.whitening import Whitening
from capsjax.models.contract import Images, Labels, Model, Output
from capsjax.models.padding import padded
from capsjax.ops.activation import Activation
from capsjax.ops.counting import divide_up
from capsjax.ops.windows import Window
from capsjax.routing.capsules import Capsules

CapsuleMap = Float[Array, "batch *sides types dim"]
Layer = Callable[[CapsuleMap], Capsules]

# Routed layers inside the stack start with nearly equal parents, and so nearly equal couplings.
# Those parents' votes then add up in full, and the weights shrink to match.
_INNER_CORRELATION, _INNER_GAIN = 0.92, 1.4
# A stack learns far more slowly if all its layers route hard from the start.
_INNER_OPTIONS = {"sharp": {"log_sharpness": -6.0}}


def residual_cell(
    x: CapsuleMap, first: Layer, second: Layer, third: Layer, on_skip: Layer | None = None
) -> CapsuleMap:
    """h = first(x), and then third(second(h)) + h. With `on_skip`, it adds on_skip(h) instead."""
    skip = first(x).poses
    main = third(second(skip).poses).poses
    if on_skip is None:
        return main + skip.reshape(main.shape)  # The last layer may group its channels anew.
    skip = on_skip(skip).poses
    return skip + main.reshape(skip.shape)


class ResCaps(Model):
    """A convolution, cells of three capsule layers, class capsules and a decoder.

    The defaults are the paper's modified model.

    Attributes:
        stem_channels: the channels of the first convolution.
        norm_after_relu: the order of its batch norm and ReLU.
        largest_map: convolutions of stride 2 come first while the image has more pixels than a
            square of this side, which keeps the capsules few. A volume is held to a cube of half
            the side.
        types: the capsule types in each cell.
        dims, strides: the capsule dimension and the stride of each cell.
        last_dim: the dimension in the last capsule layer, which has fewer types to match.
            The base model has 8 and the modified one 32.
        skip_layers: each cell has a fourth layer, on its skip. The last of these is routed.
        routed_layers: "last", or "all" to route in every layer of every cell.
        rule, iterations: the routing of those layers.
        class_cells: how many of the last cells vote for the classes.
        class_dim, class_rule, class_iterations: the class capsules and their routing.
        leaky, stop_gradients: as in `route`, for all routed layers.
        cell_norm, cell_relu: batch norm and ReLU before each squash that does not route.
            The paper has neither.
        head_init_scale: scales the first weights of the last layer and of the class capsules.
            Their children are alike, so at 1 the votes add up and the lengths start saturated.
        decoder: "reduced" (one capsule), "masked" (all, with the others zeroed), "apart" (that,
            for each of two labels alone), "conv" (one capsule, and transposed convolutions) or
            "none".
        decoder_widths: the hidden layers of the first three.
        pooled_cells: how many of the last cells shrink their map by max-pooling, not by a stride.
            A routed layer always strides.
        decoder_side: the first three decoders draw at most this many pixels a side, and stretch
            them, so that their weights do not grow with the image. 0 sets no limit.
        whitening: fixed filters that whiten the image take the place of the first convolution.
        identity_init: each layer that does not route starts by passing its input on.
        shared_transforms: all positions vote for the classes with the same transforms.
        inner_votes: with routed_layers="all", the votes of all layers but the last. "3d" is the
            paper's. With "windowed" they keep the kernel, norm and ReLU of an unrouted layer.
    """

    num_classes: int = 10
    stem_channels: int = 128
    norm_after_relu: bool = False
    largest_map: int = 64
    types: int = 32
    dims: Sequence[int] = (4, 8, 8, 8)
    strides: Sequence[int] = (2, 2, 2, 1)
    last_dim: int = 32
    skip_layers: bool = False
    routed_layers: str = "last"
    rule: str = "dynamic3d"
    iterations: int = 3
    class_cells: int = 1
    class_dim: int = 32
    class_rule: str = "dynamic"
    class_iterations: int = 3
    leaky: bool = False
    stop_gradients: bool = False
    cell_norm: bool = False
    cell_relu: bool = False
    head_init_scale: float = 0.15
    decoder: str = "reduced"
    decoder_widths: Sequence[int] = (512, 1024)
    pooled_cells: int = 0
    decoder_side: int = 0
    whitening: bool = False
    identity_init: bool = False
    shared_transforms: bool = False
    inner_votes: str = "3d"

    takes_volumes = True
    head_layer = "classes"
    decoder_layers = ("decode",)
    rule_fields = ("rule", "class_rule")
    pass_fields = ("iterations", "class_iterations")

    @classmethod
    def fields_for_examples(cls, count: int) -> dict[str, Any]:
        types = 8 if count < 2_000 else 16 if count < 100_000 else 32
        return {"types": types, "stem_channels": max(2 * types, 32)}

    @nn.compact
    def __call__(
        self, images: Images, labels: Labels | None = None, *, train: bool = False
    ) -> Output:
        self._check()
        maps = [self._stem(padded(images, volumes=True), train)]
        for cell in range(len(self.dims)):
            maps.append(residual_cell(maps[-1], *self._layers_of(cell, train)))
        classes = self._class_layer()(self._voters(maps[-self.class_cells :]))
        is_masked = self.decoder in ("masked", "apart")
        code = select_capsule(classes, labels if train else None, is_masked)
        reconstruction = self._decode(code, images.shape[1:], train)
        return Output(classes.activations, classes.poses, reconstruction)

    @nn.nowrap
    def _stem(self, x: Images, train: bool) -> CapsuleMap:
        if self.whitening:
            x = nn.relu(Whitening(self.axis_name, self.dtype, name="stem")(x, train))
        most = self.largest_map**2 if x.ndim == 4 else divide_up(self.largest_map, 2) ** 3
        while math.prod(x.shape[1:-1]) > most:
            shrink = ConvNorm(
                self.stem_channels, Window(3, 2), self.axis_name, self.dtype, relu=True
            )
            x = shrink(x, train)
        if not self.whitening:
            x = self._first_convolution(x, train)
        if x.shape[-1] % self.dims[0]:
            raise InputError(f"The first dim must divide the stem's {x.shape[-1]} channels.")
        return rearrange(x, "... (dim types) -> ... types dim", dim=self.dims[0])

    @nn.nowrap
    def _first_convolution(self, x: Images, train: bool) -> Images:
        norm_first = not self.norm_after_relu
        x = Conv(self.stem_channels, before_norm=norm_first, dtype=self.dtype, name="stem")(x)
        if norm_first:
            return batch_norm(x, train, self.axis_name, Activation(relu=True))
        return batch_norm(nn.relu(x), train, self.axis_name)

    @nn.nowrap
    def _layers_of(self, cell: int, train: bool) -> list[Layer]:
        """The parts of one cell. The last layer of the last cell is always routed."""
        count = 4 if self.skip_layers else 3
        layers = []
        for number in range(1, count + 1):
            name = f"cell{cell + 1}_layer{number}"
            stride = self.strides[cell] if number == 1 else 1
            is_last = (cell + 1, number) == (len(self.dims), count)
            is_routed = is_last or self.routed_layers == "all"
            if is_routed and not is_last and self.inner_votes == "windowed":
                layers.append(self._windowed_layer(name, cell, stride, train))
            elif is_routed:
                layers.append(self._routed_layer(name, cell, stride, is_last))
            else:
                layers.append(self._one_pass_layer(name, cell, stride, train))
        return layers

    @nn.nowrap
    def _routed_layer(self, name: str, cell: int, stride: int, is_last: bool) -> Layer:
        dim = self.last_dim if is_last else self.dims[cell]
        return ConvCaps(
            self.types * self.dims[cell] // dim,
            dim,
            self.rule,
            self.iterations,
            stride=stride,
            leaky=self.leaky,
            stop_gradients=self.stop_gradients,
            use_bias=True,
            init_scale=self.head_init_scale if is_last else _INNER_GAIN / self.types**0.5,
            init_correlation=0 if is_last else _INNER_CORRELATION,
            dtype=self.dtype,
            name=name,
        )

    @nn.nowrap
    def _windowed_layer(self, name: str, cell: int, stride: int, train: bool) -> Layer:
        layer = RoutedConvSquash(
            self.types,
            self.dims[cell],
            self.rule,
            self.iterations,
            stride=stride,
            leaky=self.leaky,
            stop_gradients=self.stop_gradients,
            rule_options=_INNER_OPTIONS.get(self.rule),
            use_norm=self.cell_norm,
            use_relu=self.cell_relu,
            axis_name=self.axis_name,
            kernel_init=identity if self.identity_init else None,
            dtype=self.dtype,
            name=name,
        )
        return lambda x: layer(x, train)

    @nn.nowrap
    def _one_pass_layer(self, name: str, cell: int, stride: int, train: bool) -> Layer:
        layer = ConvSquash(
            self.types,
            self.dims[cell],
            stride=stride,
            use_norm=self.cell_norm,
            use_relu=self.cell_relu,
            kernel_init=identity if self.identity_init else None,
            use_pool=cell >= len(self.dims) - self.pooled_cells,
            axis_name=self.axis_name,
            dtype=self.dtype,
            name=name,
        )
        return lambda x: layer(x, train)

    @nn.nowrap
    def _voters(self, maps: Sequence[CapsuleMap]) -> Array:
        if self.shared_transforms:
            return maps[-1]
        return jnp.concatenate([x.reshape(x.shape[0], -1, self.last_dim) for x in maps], 1)

    @nn.nowrap
    def _class_layer(self) -> DenseCaps:
        return DenseCaps(
            self.num_classes,
            self.class_dim,
            self.class_rule,
            self.class_iterations,
            leaky=self.leaky,
            stop_gradients=self.stop_gradients,
            use_bias=True,
            init_scale=self.head_init_scale,
            shared_transforms=self.shared_transforms,
            dtype=self.dtype,
            name="classes",
        )

    @nn.nowrap
    def _decode(self, code: Array, shape: tuple[int, ...], train: bool) -> Images | None:
        if self.decoder == "conv":
            return ConvDecoder(shape, self.axis_name, self.dtype, name="decode")(code, train)
        options = shape, self.decoder_widths, self.dtype, self.decoder_side
        if self.decoder == "apart":
            return ApartDecoder(*options, self.num_classes, name="decode")(code)
        return None if self.decoder == "none" else Decoder(*options, name="decode")(code)

    @nn.nowrap
    def _check(self) -> None:
        require_one_of(("last", "all"), self.routed_layers, "routed_layers")
        require_one_of(("3d", "windowed"), self.inner_votes, "inner_votes")
        require_one_of(("reduced", "masked", "conv", "none", "apart"), self.decoder, "decoder")
        if not self.dims or len(self.dims) != len(self.strides):
            raise InputError("dims and strides need one entry for each cell.")
        require_count(
            stem_channels=self.stem_channels,
            largest_map=self.largest_map,
            class_cells=self.class_cells,
            types=self.types,
            last_dim=self.last_dim,
            dims=min(self.dims),
        )
        if min(self.pooled_cells, self.head_init_scale, self.decoder_side) < 0:
            raise InputError("pooled_cells, head_init_scale and decoder_side must be 0 or more.")
        if self.stem_channels % self.dims[0]:
            raise InputError(f"stem_channels must be a multiple of the first dim, {self.dims[0]}.")
        if self.class_cells > len(self.dims):
            raise InputError(f"class_cells can be at most the number of cells, {len(self.dims)}.")
        if self.shared_transforms and self.class_cells > 1:
            raise InputError("shared_transforms needs class_cells=1, since cells differ in types.")
        for dim in self.dims[-self.class_cells :]:
            if self.types * dim % self.last_dim:
                raise InputError(
                    f"last_dim must divide a voting cell's {self.types * dim} channels."
                )

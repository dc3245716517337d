"""The paper's network: a residual stack of convolutional capsules."""

from collections.abc import Sequence

import flax.linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from capsjax.errors import InputError, require_count, require_one_of
from capsjax.layers.conv import Conv, ConvSquash, batch_norm
from capsjax.layers.decoder import Decoder, select_capsule
from capsjax.layers.routed import ConvCaps, DenseCaps
from capsjax.models.output import Output

CapsuleMap = Float[Array, "batch height width types dim"]


class ResCaps(nn.Module):
    """A convolution, cells of three capsule layers, class capsules and a decoder.

    A cell computes h = L1(x), then L3(L2(h)) + h. The defaults are the paper's modified model.

    Attributes:
        stem_channels: the channels of the first convolution.
        types: the capsule types in each cell.
        dims, strides: the capsule dimension and the stride of each cell.
        last_dim: the dimension in the last capsule layer, which has fewer types to match.
            The base model has 8 and the modified one 32.
        routed_layers: "last", or "all" to route in every layer of every cell.
        rule, iterations: the routing of those layers.
        class_dim, class_rule, class_iterations: the class capsules and their routing.
        leaky, stop_gradients: as in `route`, for all routed layers.
        cell_norm, cell_relu: batch norm and ReLU before each squash that does not route.
            The paper has neither.
        head_init_scale: scales the first weights of the last layer and of the class capsules.
            Their children are alike, so at 1 the votes add up and the lengths start saturated.
        decoder: "reduced" (one capsule), "masked" (all, with the others zeroed) or "none".
        decoder_widths: the decoder's hidden layers.
        axis_name: the `pmap` axis over which batch statistics are shared.
    """

    num_classes: int = 10
    stem_channels: int = 128
    types: int = 32
    dims: Sequence[int] = (4, 8, 8, 8)
    strides: Sequence[int] = (2, 2, 2, 1)
    last_dim: int = 32
    routed_layers: str = "last"
    rule: str = "dynamic3d"
    iterations: int = 3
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
    axis_name: str | None = None
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(
        self,
        images: Float[Array, "batch height width channels"],
        labels: Int[Array, " batch"] | None = None,
        *,
        train: bool = False,
    ) -> Output:
        """Classifies images. The labels choose the capsule to decode, in training only."""
        self._check(images)
        x = Conv(self.stem_channels, before_norm=True, dtype=self.dtype, name="stem")(images)
        x = nn.relu(batch_norm(x, train, self.axis_name))
        x = x.reshape(*x.shape[:3], self.dims[0], -1).swapaxes(-1, -2)
        for cell in range(len(self.dims)):
            x = self._cell(x, cell, train)
        classes = DenseCaps(
            self.num_classes,
            self.class_dim,
            self.class_rule,
            self.class_iterations,
            leaky=self.leaky,
            stop_gradients=self.stop_gradients,
            use_bias=True,
            init_scale=self.head_init_scale,
            dtype=self.dtype,
            name="classes",
        )(x)
        reconstruction = None
        if self.decoder != "none":
            code = select_capsule(classes, labels if train else None, self.decoder == "masked")
            decoder = Decoder(images.shape[1:], self.decoder_widths, self.dtype, name="decode")
            reconstruction = decoder(code)
        return Output(classes.activations, classes.poses, reconstruction)

    @nn.nowrap
    def _cell(self, x: CapsuleMap, cell: int, train: bool) -> CapsuleMap:
        def layer(x: CapsuleMap, number: int, stride: int = 1, last: bool = False) -> CapsuleMap:
            name = f"cell{cell + 1}_layer{number}"
            dim = self.last_dim if last else self.dims[cell]
            types = self.types * self.dims[cell] // dim
            if last or self.routed_layers == "all":
                return ConvCaps(
                    types,
                    dim,
                    self.rule,
                    self.iterations,
                    stride=stride,
                    leaky=self.leaky,
                    stop_gradients=self.stop_gradients,
                    use_bias=True,
                    init_scale=self.head_init_scale if last else 1,
                    dtype=self.dtype,
                    name=name,
                )(x).poses
            return ConvSquash(
                types,
                dim,
                stride=stride,
                use_norm=self.cell_norm,
                use_relu=self.cell_relu,
                axis_name=self.axis_name,
                dtype=self.dtype,
                name=name,
            )(x, train).poses

        skip = layer(x, 1, self.strides[cell])
        x = layer(layer(skip, 2), 3, last=cell == len(self.dims) - 1)
        return x + skip.reshape(x.shape)

    @nn.nowrap
    def _check(self, images: Array) -> None:
        if images.ndim != 4:
            raise InputError(
                f"Images must be [batch, height, width, channels], not {images.shape}."
            )
        require_one_of(("last", "all"), self.routed_layers, "routed_layers")
        require_one_of(("reduced", "masked", "none"), self.decoder, "decoder")
        if not self.dims or len(self.dims) != len(self.strides):
            raise InputError("dims and strides need one entry for each cell.")
        require_count(
            stem_channels=self.stem_channels,
            types=self.types,
            last_dim=self.last_dim,
            dims=min(self.dims),
            decoder_widths=min(self.decoder_widths, default=1),
        )
        if self.stem_channels % self.dims[0]:
            raise InputError(f"stem_channels must be a multiple of the first dim, {self.dims[0]}.")
        if (channels := self.types * self.dims[-1]) % self.last_dim:
            raise InputError(f"last_dim must divide the last cell's {channels} channels.")

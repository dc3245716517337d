"""ResNets (He, Zhang, Ren and Sun, 2016), as the library timm publishes them."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from einops import rearrange, reduce
from flax import traverse_util
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from capsjax.layers.conv import Conv, overlapping_max_pool
from capsjax.models.backbones.body import Body, BodyOutput, Config, Shapes, Tensors
from capsjax.ops.maps import Map, repeat_edges
from capsjax.ops.windows import Window

# Some other variants, such as those that blur, have the very same weights and compute otherwise.
_ARCHITECTURES = re.compile(r"resnet\d+[cdst]?|wide_resnet\d+_2")
# These show in the weights' shapes, or leave the features alone. Another activation would not.
_HARMLESS_ARGUMENTS = {
    *("layers", "channels", "in_chans", "num_classes", "global_pool", "zero_init_last"),
    *("drop_rate", "drop_path_rate", "drop_block_rate"),
}


class _Unit(nn.Module):
    """A convolution that pads both sides alike, as PyTorch's do, and its batch norm."""

    features: int
    size: int
    stride: int = 1
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: Map) -> Map:
        window = Window(self.size, self.stride, self.size // 2)
        x = Conv(self.features, window, use_bias=False, dtype=self.dtype, name="conv")(x)
        # Fine-tuning keeps the published statistics too, since small batches give poor ones.
        return nn.BatchNorm(use_running_average=True, dtype=x.dtype, name="norm")(x)


class ResNet(Body):
    """A stem and four stages of residual blocks.

    Attributes:
        stem: the channels of one 7×7 convolution, or of three 3×3 ones.
        blocks: how many each stage has.
        block: the channels of each convolution in a block of the first stage: two, or the three of
            a bottleneck. Each stage doubles them.
        pools_shortcuts: a shortcut averages before it projects, as in the variants named "d".
    """

    stem: Sequence[int] = (64,)
    blocks: Sequence[int] = (2, 2, 2, 2)
    block: Sequence[int] = (64, 64)
    pools_shortcuts: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "batch height width 3"]) -> BodyOutput:
        for number, features in enumerate(self.stem):
            size, stride = 7 if len(self.stem) == 1 else 3, 1 if number else 2
            x = nn.relu(_Unit(features, size, stride, self.dtype, name=f"stem{number}")(x))
        # After the ReLU, zeros serve as padding for a maximum.
        x = overlapping_max_pool(jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), "VALID")
        for stage, count in enumerate(self.blocks):
            for number in range(count):
                stride = 2 if stage and not number else 1
                x = self._block(x, 2**stage, stride, f"stage{stage + 1}_block{number}")
        return BodyOutput(x)

    @nn.nowrap
    def _block(self, x: Map, widening: int, stride: int, name: str) -> Map:
        # The first 3×3 convolution takes the stride.
        windows = [(3, stride), (3, 1)] if len(self.block) == 2 else [(1, 1), (3, stride), (1, 1)]
        y = x
        for number, (features, window) in enumerate(zip(self.block, windows, strict=True), 1):
            y = nn.relu(y) if number > 1 else y
            y = _Unit(widening * features, *window, self.dtype, name=f"{name}_unit{number}")(y)
        if stride > 1 and self.pools_shortcuts:
            x = repeat_edges(x, (0, x.shape[1] % 2), (0, x.shape[2] % 2))
            x = reduce(x, "b (h 2) (w 2) channels -> b h w channels", "mean")
        elif stride > 1:
            x = x[:, ::stride, ::stride]
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            x = _Unit(y.shape[-1], 1, dtype=self.dtype, name=f"{name}_shortcut")(x)
        return nn.relu(x + y)

    @staticmethod
    def reads(config: Config) -> bool:
        is_as_named = config.get("model_args", {}).keys() <= _HARMLESS_ARGUMENTS
        return is_as_named and bool(_ARCHITECTURES.fullmatch(str(config.get("architecture"))))

    @staticmethod
    def sizes_of(config: Config, shapes: Shapes) -> dict[str, Any]:
        def channels_of(*names: str) -> tuple[int, ...]:
            return tuple(shapes[f"{x}.weight"][0] for x in names if f"{x}.weight" in shapes)

        def blocks_in(stage: int) -> int:
            return next(n for n in itertools.count() if not channels_of(f"layer{stage}.{n}.conv1"))

        return {
            "stem": channels_of("conv1", "conv1.0", "conv1.3", "conv1.6"),
            "blocks": tuple(map(blocks_in, (1, 2, 3, 4))),
            "block": channels_of("layer1.0.conv1", "layer1.0.conv2", "layer1.0.conv3"),
            "pools_shortcuts": "layer2.0.downsample.2.weight" in shapes,
        }

    @nn.nowrap
    def converted(self, tensors: Tensors) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for unit, conv, norm in self._units():
            if f"{conv}.weight" in tensors:  # Only some blocks project their shortcut.
                kernel = rearrange(tensors[f"{conv}.weight"], "out inputs y x -> y x inputs out")
                flat |= {
                    f"params/{unit}/conv/kernel": kernel,
                    f"params/{unit}/norm/scale": tensors[f"{norm}.weight"],
                    f"params/{unit}/norm/bias": tensors[f"{norm}.bias"],
                    f"batch_stats/{unit}/norm/mean": tensors[f"{norm}.running_mean"],
                    f"batch_stats/{unit}/norm/var": tensors[f"{norm}.running_var"],
                }
        return traverse_util.unflatten_dict(flat, sep="/")

    @nn.nowrap
    def _units(self) -> Iterator[tuple[str, str, str]]:
        """Our name for each, and timm's for its convolution and its norm."""
        if len(self.stem) == 1:
            yield "stem0", "conv1", "bn1"
        else:
            yield "stem0", "conv1.0", "conv1.1"
            yield "stem1", "conv1.3", "conv1.4"
            yield "stem2", "conv1.6", "bn1"
        first = int(self.pools_shortcuts)
        for stage, count in enumerate(self.blocks, 1):
            for number in range(count):
                ours, theirs = f"stage{stage}_block{number}", f"layer{stage}.{number}"
                for n in range(1, len(self.block) + 1):
                    yield f"{ours}_unit{n}", f"{theirs}.conv{n}", f"{theirs}.bn{n}"
                shortcut = f"{theirs}.downsample"
                yield f"{ours}_shortcut", f"{shortcut}.{first}", f"{shortcut}.{first + 1}"

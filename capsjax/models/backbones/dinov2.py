"""DINOv2 (Oquab et al., 2023), a vision transformer, as the library Transformers publishes it."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax.linen.dtypes import promote_dtype
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from capsjax.models.backbones.body import Body, BodyOutput, Config, Shapes, Tensors
from capsjax.ops.transformer import attend, dense

Tokens = Float[Array, "batch tokens width"]

_CUBIC_SLOPE = -0.75  # PyTorch's. `jax.image.resize` has -0.5, and treats the borders otherwise.


class _Dense(nn.Module):
    """Has the variables of `flax.linen.Dense`."""

    features: int
    dtype: DTypeLike | None

    @nn.compact
    def __call__(self, x: Tokens, gelu: bool = False) -> Tokens:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        x, kernel, bias = promote_dtype(x, kernel, bias, dtype=self.dtype)
        return dense(x, kernel, bias, gelu)


class _Layer(nn.Module):
    heads: int
    hidden: int
    epsilon: float
    dtype: DTypeLike | None

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        width = x.shape[-1]
        scales = [self.param(f"scale{n}", nn.initializers.ones, (width,)) for n in (1, 2)]
        x += scales[0] * self._attend(_norm(self.epsilon, "norm1")(x))
        hidden = self._dense(self.hidden, "widen")(_norm(self.epsilon, "norm2")(x), gelu=True)
        return x + scales[1] * self._dense(width, "narrow")(hidden)

    @nn.nowrap
    def _attend(self, x: Tokens) -> Tokens:
        width = x.shape[-1]
        queries, keys, values = (
            self._dense(width, name)(x).reshape(*x.shape[:2], self.heads, width // self.heads)
            for name in ("query", "key", "value")
        )
        return self._dense(width, "output")(attend(queries, keys, values).reshape(x.shape))

    @nn.nowrap
    def _dense(self, features: int, name: str) -> _Dense:
        return _Dense(features, self.dtype, name=name)


class DinoV2(Body):
    """A class token and a token for each patch, through layers of attention.

    Attributes:
        depth, width, heads, hidden: the layers, a token's numbers, the heads of attention, and the
            numbers inside a layer's perceptron.
        patch: the side of a patch.
        grid: the side of the learned map of positions, which is stretched to fit each image.
        epsilon: that of the layer norms.
    """

    depth: int = 12
    width: int = 384
    heads: int = 6
    hidden: int = 1536
    patch: int = 14
    grid: int = 37
    epsilon: float = 1e-6

    batch_on_a_cpu = 2  # The attention of more images would not fit in the cache.

    @property
    def side_multiple(self) -> int:
        return self.patch

    @nn.compact
    def __call__(self, images: Float[Array, "batch height width 3"]) -> BodyOutput:
        window = (self.patch, self.patch)
        x = nn.Conv(self.width, window, window, "VALID", dtype=self.dtype, name="patches")(images)
        batch, rows, columns, _ = x.shape
        zeros = nn.initializers.zeros
        positions = self.param("positions", zeros, (self.grid, self.grid, self.width))
        down, across = _cubic(self.grid, rows), _cubic(self.grid, columns)
        positions = jnp.einsum("yh,hwc->ywc", down, positions, precision="highest")
        x += jnp.einsum("xw,ywc->yxc", across, positions, precision="highest")

        token = jnp.broadcast_to(self.param("token", zeros, (self.width,)), (batch, 1, self.width))
        x = jnp.concatenate([token, x.reshape(batch, rows * columns, self.width)], 1)
        for number in range(self.depth):
            x = _Layer(self.heads, self.hidden, self.epsilon, self.dtype, name=f"layer{number}")(x)
        x = _norm(self.epsilon, "norm")(x)
        return BodyOutput(x[:, 1:].reshape(batch, rows, columns, self.width), x[:, 0])

    @staticmethod
    def reads(config: Config) -> bool:
        is_plain = config.get("hidden_act", "gelu") == "gelu" and not config.get("use_swiglu_ffn")
        return config.get("model_type") == "dinov2" and is_plain

    @staticmethod
    def sizes_of(config: Config, shapes: Shapes) -> dict[str, Any]:
        width, _, patch, _ = shapes["embeddings.patch_embeddings.projection.weight"]
        return {
            "depth": config["num_hidden_layers"],
            "width": width,
            "heads": config["num_attention_heads"],
            "hidden": shapes["encoder.layer.0.mlp.fc1.weight"][0],
            "patch": patch,
            "grid": math.isqrt(shapes["embeddings.position_embeddings"][1] - 1),
            "epsilon": config.get("layer_norm_eps", DinoV2.epsilon),
        }

    @nn.nowrap
    def converted(self, tensors: Tensors) -> dict[str, Any]:
        def linear(name: str) -> dict[str, np.ndarray]:
            kernel = rearrange(tensors[f"{name}.weight"], "out inputs ... -> ... inputs out")
            return {"kernel": kernel, "bias": tensors[f"{name}.bias"]}

        def norm(name: str) -> dict[str, np.ndarray]:
            return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}

        def layer(name: str) -> dict[str, Any]:
            return {
                **{x: linear(f"{name}.attention.attention.{x}") for x in ("query", "key", "value")},
                "output": linear(f"{name}.attention.output.dense"),
                "widen": linear(f"{name}.mlp.fc1"),
                "narrow": linear(f"{name}.mlp.fc2"),
                **{f"norm{n}": norm(f"{name}.norm{n}") for n in (1, 2)},
                **{f"scale{n}": tensors[f"{name}.layer_scale{n}.lambda1"] for n in (1, 2)},
            }

        [positions] = tensors["embeddings.position_embeddings"]
        params = {
            "patches": linear("embeddings.patch_embeddings.projection"),
            "token": tensors["embeddings.cls_token"][0, 0] + positions[0],
            "positions": positions[1:].reshape(self.grid, self.grid, self.width),
            **{f"layer{n}": layer(f"encoder.layer.{n}") for n in range(self.depth)},
            "norm": norm("layernorm"),
        }
        return {"params": params}


def _norm(epsilon: float, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


def _cubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Resampling by the cubic of Keys (1981), which repeats the values at the borders."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    away, slope = abs(centres - taps), _CUBIC_SLOPE
    near = (slope + 2) * away**3 - (slope + 3) * away**2 + 1
    far = slope * (away**3 - 5 * away**2 + 8 * away - 4)
    matrix = np.zeros((new, old), np.float32)
    places = np.arange(new)[:, None], taps.clip(0, old - 1)
    np.add.at(matrix, places, np.where(away <= 1, near, far))
    return matrix

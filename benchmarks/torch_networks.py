"""The U-Net and DINOv2 in PyTorch, on capsjax's weights."""

from typing import Any

import jax
import torch
from jaxtyping import Float, PyTree
from torch import Tensor
from torch.nn import functional

from benchmarks.plain_torch import Manner, tensor
from capsjax.bench.timing import Job
from capsjax.models.backbones.dinov2 import DinoV2

Volumes = Float[Tensor, "batch channels depth height width"]


def unet_loss(params: PyTree, x: Volumes, labels: Tensor) -> Tensor:
    """The cross-entropy of the default `unet`, for sides that 8 divides."""

    def convolve(x: Volumes, name: str) -> Volumes:
        kernel, norm = params[name]["Conv_0"]["kernel"], params[name]["norm"]
        x = functional.conv3d(x, kernel, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(x, None, None, norm["scale"], norm["bias"], True).relu()

    skips: list[Volumes] = []
    for level in ("down1", "down2", "core1", "core2"):
        x = functional.max_pool3d(x, 2) if skips else x
        x = convolve(convolve(x, f"{level}_layer1"), f"{level}_layer2")
        skips.append(x)
    for level, skip in zip(("core_up", "up2", "up1"), skips[-2::-1], strict=True):
        below = functional.interpolate(convolve(x, f"{level}_narrow"), scale_factor=2)
        x = convolve(torch.cat([skip, below], 1), level)
    logits = x.permute(0, 2, 3, 4, 1) @ params["classes"]["kernel"] + params["classes"]["bias"]
    return functional.cross_entropy(logits.flatten(0, 3), labels.flatten())


def unet_job(params: PyTree, volumes: Any, labels: Any, manner: Manner) -> Job:
    """Gives the loss, after computing every gradient."""

    def channels_last(x: Tensor, *order: int) -> Tensor:
        return x.permute(order).contiguous(memory_format=torch.channels_last_3d)

    def parameter(array: Any) -> Tensor:
        x = tensor(array)
        return (channels_last(x, 4, 3, 0, 1, 2) if x.ndim == 5 else x).requires_grad_()

    weights, function = jax.tree.map(parameter, params), manner.of(unet_loss)
    batch = channels_last(tensor(volumes), 0, 4, 1, 2, 3), tensor(labels).long()

    def run() -> Tensor:
        loss = function(weights, *batch)
        torch.autograd.grad(loss, jax.tree.leaves(weights))
        return loss.detach()

    return manner.job(run)


def dinov2_token(params: PyTree, images: Tensor, body: DinoV2) -> Float[Tensor, "batch width"]:
    """The class token, for a body whose positions have the image's own grid."""

    def dense(x: Tensor, weights: PyTree) -> Tensor:
        return functional.linear(x, weights["kernel"], weights["bias"])

    def norm(x: Tensor, weights: PyTree) -> Tensor:
        return functional.layer_norm(x, [body.width], weights["scale"], weights["bias"], 1e-6)

    patches = params["patches"]
    x = functional.conv2d(images, patches["kernel"], patches["bias"], body.patch)
    x = (x.permute(0, 2, 3, 1) + params["positions"]).flatten(1, 2)
    x = torch.cat([params["token"].expand(len(x), 1, -1), x], 1)
    for layer in (params[f"layer{number}"] for number in range(body.depth)):
        normed = norm(x, layer["norm1"])
        queries, keys, values = (
            dense(normed, layer[name]).unflatten(-1, (body.heads, -1)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        mixed = functional.scaled_dot_product_attention(queries, keys, values)
        x = x + layer["scale1"] * dense(mixed.transpose(1, 2).flatten(2), layer["output"])
        hidden = functional.gelu(dense(norm(x, layer["norm2"]), layer["widen"]))
        x = x + layer["scale2"] * dense(hidden, layer["narrow"])
    return norm(x, params["norm"])[:, 0]


def dinov2_job(params: PyTree, images: Any, body: DinoV2, manner: Manner) -> Job:
    """Nothing is trained, so the weights are converted once, which is faster than `autocast`."""

    def parameter(path: Any, array: Any) -> Tensor:
        x = tensor(array).to(manner.dtype)
        if path[-1].key == "kernel":
            x = x.permute(3, 2, 0, 1) if x.ndim == 4 else x.T
        return x.contiguous()

    weights = jax.tree.map_with_path(parameter, params)
    batch = tensor(images).permute(0, 3, 1, 2).to(manner.dtype)
    function = manner.compiled_if_asked(dinov2_token)

    def run() -> Tensor:
        with torch.inference_mode():
            return function(weights, batch, body).float()

    return manner.job(run)

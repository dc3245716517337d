"""The baseline in PyTorch: channels last, stored votes and einsum, on capsjax's weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from jaxtyping import Float, Int, PyTree
from ml_collections import ConfigDict
from torch import Tensor
from torch.nn import functional

from capsjax.bench.timing import Job
from capsjax.ops.timing import seconds_of

Votes = Float[Tensor, "batch positions parents children dim"]


def device() -> str | None:
    """PyTorch's name for the device that JAX is on, if it can use that."""
    backend = jax.default_backend()
    return "cuda" if backend == "gpu" and torch.cuda.is_available() else {"cpu": "cpu"}.get(backend)


class Manner(NamedTuple):
    """One way to run PyTorch. Which is the fastest depends on the device and the work."""

    compiled: bool
    dtype: torch.dtype

    @property
    def name(self) -> str:
        in_half = "" if self.dtype == torch.float32 else ", bfloat16"
        return ("torch.compile" if self.compiled else "PyTorch") + in_half

    def compiled_if_asked(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return torch.compile(function, dynamic=False) if self.compiled else function

    def of(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """For a function of float32 weights."""
        in_half = torch.autocast(str(device()), torch.bfloat16, self.dtype == torch.bfloat16)
        return in_half(self.compiled_if_asked(function))

    def job(self, run: Callable[[], Any], warm_up: bool = True) -> Job:
        def run_and_wait() -> Any:
            result = run()
            if device() == "cuda":
                torch.cuda.synchronize()
            return result

        return Job(run_and_wait, seconds_of(run_and_wait) if warm_up and self.compiled else None)


def manners(with_compile: bool, with_bfloat16: bool) -> list[Manner]:
    """For one piece of work."""
    torch.compiler.reset()  # After eight shapes of one function, PyTorch would stop compiling it.
    dtypes = [torch.float32, torch.bfloat16][: 1 + with_bfloat16]
    return [Manner(x, dtype) for x in [False, True][: 1 + with_compile] for dtype in dtypes]


def tensor(array: Any) -> Tensor:
    return torch.tensor(np.asarray(array), device=device())


def squash(s: Tensor, axis: int = -1) -> Tensor:
    squared = s.square().sum(axis, keepdim=True)
    return s * ((squared + 1e-20).sqrt() / (1 + squared))


def convolve(
    x: Float[Tensor, "batch height width inputs"],
    kernel: Float[Tensor, "outputs inputs 3 3"],
    stride: int = 1,
) -> Float[Tensor, "batch rows columns outputs"]:
    if stride > 1:  # SAME padding of an even side is then all at its end.
        x = functional.pad(x, (0, 0, 0, 1, 0, 1))
    y = functional.conv2d(x.permute(0, 3, 1, 2), kernel, None, stride, int(stride == 1))
    return y.permute(0, 2, 3, 1)


def make_votes(children: Tensor, transforms: Tensor) -> Votes:
    if children.ndim == 3:
        return torch.einsum("bid,jedi->bjie", children, transforms)[:, None].contiguous()
    batch, height, width, types, child_dim = children.shape
    maps = children.permute(0, 3, 1, 2, 4).reshape(-1, height, width, child_dim)
    votes = convolve(maps, transforms.flatten(3).permute(3, 2, 0, 1))
    return (
        votes.reshape(batch, types, -1, *transforms.shape[3:]).permute(0, 2, 3, 1, 4).contiguous()
    )


def route(
    votes: Votes, passes: int, bias: Tensor | int = 0, across_positions: bool = False
) -> Float[Tensor, "batch positions parents dim"]:
    batch, positions, parents, children, _ = votes.shape
    rivals = parents * (positions if across_positions else 1)
    poses, logits = squash(votes.sum(3) / rivals + bias), votes.new_zeros(())
    for _ in range(passes - 1):
        logits = logits + torch.einsum("bpjie,bpje->bpji", votes, poses)
        couplings = logits.reshape(-1, rivals, children).softmax(1).reshape(logits.shape)
        poses = squash(torch.einsum("bpji,bpjie->bpje", couplings, votes) + bias)
    return poses


def total_length(transforms: Tensor, children: Tensor, passes: int) -> Tensor:
    return route(make_votes(children, transforms), passes).norm(dim=-1).sum()


def paper_loss(
    params: PyTree,
    images: Float[Tensor, "batch height width channels"],
    labels: Int[Tensor, " batch"],
    model: dict[str, Any],
) -> Tensor:
    """The training loss of `cifar10_paper`."""

    def capsules(x: Tensor, name: str, dim: int, stride: int = 1) -> Tensor:
        y = convolve(x, params[name]["conv"]["kernel"], stride)
        return squash(y.unflatten(-1, (dim, -1)), -2).flatten(-2)

    x = (convolve(images, params["stem"]["kernel"]) + params["stem"]["bias"]).permute(0, 3, 1, 2)
    x = functional.batch_norm(x, None, None, params["norm"]["scale"], params["norm"]["bias"], True)
    x = x.relu().permute(0, 2, 3, 1)
    for cell, (dim, stride) in enumerate(zip(model["dims"], model["strides"], strict=True), 1):
        skip = capsules(x, f"cell{cell}_layer1", dim, stride)
        x = capsules(skip, f"cell{cell}_layer2", dim)
        if cell < len(model["dims"]):
            x = capsules(x, f"cell{cell}_layer3", dim) + skip
    x, skip = (y.unflatten(-1, (dim, -1)).mT for y in (x, skip))
    last, classes = params[f"cell{cell}_layer3"], params["classes"]
    x = route(make_votes(x, last["transforms"]), model["iterations"], last["bias"], True)
    x = (x + skip.reshape(x.shape)).reshape(len(x), -1, model["last_dim"])
    votes = make_votes(x, classes["transforms"])
    poses = route(votes, model["class_iterations"], classes["bias"])[:, 0]

    lengths = poses.norm(dim=-1)
    present = functional.one_hot(labels, lengths.shape[-1]).float()
    margins = present * (0.9 - lengths).relu() ** 2
    margins = margins + 0.5 * (1 - present) * (lengths - 0.1).relu() ** 2
    x = (poses * present[..., None]).sum(1)
    for number in range(len(params["decode"])):
        dense = params["decode"][f"Dense_{number}"]
        x = torch.addmm(dense["bias"], x.relu() if number else x, dense["kernel"])
    return margins.sum(-1).mean() + 0.4 * functional.mse_loss(x.sigmoid(), images.flatten(1))


def routing_job(transforms: Any, children: Any, passes: int, manner: Manner) -> Job:
    inputs = [tensor(array).requires_grad_() for array in (transforms, children)]
    function = manner.of(total_length)

    def run() -> tuple[Tensor, tuple[Tensor, ...]]:
        value = function(inputs[0], inputs[1], passes)
        return value.detach(), torch.autograd.grad(value, inputs)

    return manner.job(run)


def step_job(params: PyTree, images: Any, labels: Any, config: ConfigDict, manner: Manner) -> Job:
    def parameter(path: Any, array: Any) -> Tensor:
        value = tensor(array)
        if path[-1].key == "kernel" and value.ndim == 4:
            value = value.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        return value.requires_grad_()

    weights = jax.tree.map_with_path(parameter, params)
    optimizer = torch.optim.Adam(
        jax.tree.leaves(weights), config.optimizer.learning_rate, fused=True
    )
    batch, model = (tensor(images), tensor(labels).long()), config.model.to_dict()
    function = manner.of(paper_loss)
    if manner.compiled:
        function(weights, *batch, model).backward()

    def run() -> Tensor:
        optimizer.zero_grad()
        loss = function(weights, *batch, model)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return manner.job(run, warm_up=False)

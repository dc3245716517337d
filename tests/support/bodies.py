"""Tiny bodies with random weights, in the files and under the names that their libraries use."""

import json

import numpy as np
import safetensors.numpy
from matplotlib import cbook
from PIL import Image

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)


def photo(height, width):
    """A real one, which Matplotlib ships, as a batch with pixels from 0 to 1."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        image = Image.open(file).resize((width, height), Image.Resampling.BOX)
    return np.asarray(image, np.float32)[None] / 255


def write_resnet(folder, seed=0):
    shapes = {"conv1": (4, 3, 7, 7), "bn1": (4,), "fc": (10, 32)}
    for stage in range(4):
        name, inputs, width = f"layer{stage + 1}.0", 4 << max(stage - 1, 0), 4 << stage
        shapes |= {f"{name}.conv1": (width, inputs, 3, 3), f"{name}.conv2": (width, width, 3, 3)}
        shapes |= {f"{name}.bn1": (width,), f"{name}.bn2": (width,)}
        if stage:
            shapes |= {f"{name}.downsample.0": (width, inputs, 1, 1)}
            shapes |= {f"{name}.downsample.1": (width,)}
    tensors = _layers(shapes, seed)
    for name in (name for name, shape in shapes.items() if len(shape) == 1):
        tensors[f"{name}.running_mean"] = tensors[f"{name}.bias"] / 2
        tensors[f"{name}.running_var"] = tensors[f"{name}.weight"] ** 2
    config = {"architecture": "resnet10", "pretrained_cfg": {"mean": MEAN, "std": STD}}
    return _write(folder, config, tensors)


def write_dinov2(folder, seed=0, patch=4):
    layer = "encoder.layer.0"
    shapes = {f"{layer}.attention.attention.{x}": (8, 8) for x in ("query", "key", "value")}
    shapes |= {f"{layer}.attention.output.dense": (8, 8), "layernorm": (8,)}
    shapes |= {f"{layer}.mlp.fc1": (16, 8), f"{layer}.mlp.fc2": (8, 16)}
    shapes |= {f"{layer}.norm1": (8,), f"{layer}.norm2": (8,)}
    shapes |= {"embeddings.patch_embeddings.projection": (8, 3, patch, patch)}
    others = {"embeddings.cls_token": (1, 1, 8), "embeddings.position_embeddings": (1, 26, 8)}
    others |= {f"{layer}.layer_scale{n}.lambda1": (8,) for n in (1, 2)}
    random = np.random.default_rng(seed)
    tensors = _layers(shapes, seed) | {x: random.normal(size=shape) for x, shape in others.items()}
    config = {"model_type": "dinov2", "num_hidden_layers": 1, "num_attention_heads": 2}
    _write(folder, config, tensors)
    normalisation = {"image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(normalisation))
    return folder


def _layers(shapes, seed):
    random, tensors = np.random.default_rng(seed), {}
    for name, (outputs, *rest) in shapes.items():
        weights = random.normal(size=(outputs, *rest))
        tensors[f"{name}.weight"] = weights / np.prod(rest) ** 0.5 if rest else 1 + weights / 10
        tensors[f"{name}.bias"] = random.normal(size=outputs) / 10
    return tensors


def _write(folder, config, tensors):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {name: x.astype(np.float32) for name, x in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder

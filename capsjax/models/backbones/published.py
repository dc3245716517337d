"""Published weights, from a folder or from the Hugging Face hub, as a body and its variables."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors

from capsjax.errors import InputError, look_up
from capsjax.files import local_path
from capsjax.models.backbones import hub
from capsjax.models.backbones.body import Body
from capsjax.models.backbones.dinov2 import DinoV2
from capsjax.models.backbones.resnet import ResNet

DEFAULT_BACKBONE = "facebook/dinov2-small"
FAMILIES: dict[str, type[Body]] = {"dinov2": DinoV2, "resnet": ResNet}

# A body's "family", the "mean" and "std" of its input, the fields of the family's class, and for
# one from the hub its "revision".
Architecture = Mapping[str, Any]

_CONFIG, _WEIGHTS, _PREPROCESSING = "config.json", "model.safetensors", "preprocessor_config.json"
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_KNOWN = (
    "capsjax reads DINOv2 small, base and large, such as facebook/dinov2-small, and timm's plain, "
    "wide, c, d, s and t ResNets, such as timm/resnet18.a1_in1k."
)


def build(architecture: Architecture, **options: Any) -> Body:
    sizes = {
        key: x for key, x in architecture.items() if key not in ("family", "revision", *_IMAGENET)
    }
    return look_up(FAMILIES, architecture["family"], "family")(**sizes, **options)


def read_architecture(backbone: str) -> Architecture:
    """Fetches the weights too, if they are not at hand."""
    with _explained(backbone):
        config = json.loads((path := _require(backbone, _CONFIG, None)).read_bytes())
        revision = None if local_path(backbone).is_dir() else hub.revision_of(path)
        family = next((name for name, body in FAMILIES.items() if body.reads(config)), None)
        if not family:
            kind = config.get("architecture") or config.get("model_type")
            raise InputError(f"{backbone} is a kind of {kind} that is not supported. {_KNOWN}")
        normalisation = _normalisation(config, backbone, revision)
        with safetensors.safe_open(_require(backbone, _WEIGHTS, revision), "numpy") as file:
            shapes = {x: tuple(file.get_slice(x).get_shape()) for x in file.keys()}  # noqa: SIM118
        sizes = FAMILIES[family].sizes_of(config, shapes)
        return {"family": family, **normalisation, **sizes} | (
            {"revision": revision} if revision else {}
        )


def read_variables(backbone: str, architecture: Architecture) -> dict[str, Any]:
    body = build(architecture)
    with _explained(backbone):
        # NumPy alone could not read bfloat16.
        path = _require(backbone, _WEIGHTS, architecture.get("revision"))
        with safetensors.safe_open(path, "flax") as file:
            tensors = {x: np.asarray(file.get_tensor(x), np.float32) for x in file.keys()}  # noqa: SIM118
        variables = body.converted(tensors)
        image = jax.ShapeDtypeStruct((1, *[32 * body.side_multiple] * 2, 3), jnp.float32)
        expected = jax.eval_shape(body.init, jax.random.key(0), image)
        if jax.tree.map(np.shape, variables) != jax.tree.map(np.shape, expected):
            raise ValueError("its weights have other shapes than its config implies")
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(variables)):
            raise ValueError("its weights hold NaN or infinite values")
    return variables


def _normalisation(
    config: Mapping[str, Any], backbone: str, revision: str | None
) -> dict[str, tuple[float, ...]]:
    """timm states it in the config, and Transformers in a file beside that."""
    stated = config.get("pretrained_cfg", config)
    if "mean" not in stated and (path := _find(backbone, _PREPROCESSING, revision)):
        stated = json.loads(path.read_bytes())
    values = {x: stated.get(x, stated.get(f"image_{x}", usual)) for x, usual in _IMAGENET.items()}
    return {name: tuple(np.broadcast_to(x, 3).tolist()) for name, x in values.items()}


def _require(backbone: str, file: str, revision: str | None) -> Path:
    if not (path := _find(backbone, file, revision)):
        raise InputError(
            f"{backbone} has no {file}. A backbone needs {_CONFIG} and {_WEIGHTS}. "
            "Pickled weights are never loaded."
        )
    return path


def _find(backbone: str, file: str, revision: str | None) -> Path | None:
    if (folder := local_path(backbone)).is_dir():
        return folder / file if (folder / file).is_file() else None
    if folder.is_file():
        raise InputError(f"{backbone} is a file. Name the folder with {_CONFIG} and {_WEIGHTS}.")
    if not hub.is_name(backbone):
        raise InputError(f"{backbone} is no folder, nor a name on Hugging Face's hub. {_KNOWN}")
    try:
        return hub.fetch(backbone, file, revision)
    except hub.NoSuchModel:
        raise InputError(
            f"{backbone} is no folder, and the hub has no public model of that name. {_KNOWN}"
        ) from None


@contextlib.contextmanager
def _explained(backbone: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{backbone} is damaged, or another model: {cause}. {_KNOWN}") from None

"""Published weights, from a folder or from the Hugging Face hub, as a body and its variables."""

import contextlib
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors

from capsjax.errors import InputError, look_up
from capsjax.files import local_path
from capsjax.messages import log
from capsjax.models.backbones.body import Body
from capsjax.models.backbones.dinov2 import DinoV2
from capsjax.models.backbones.resnet import ResNet

DEFAULT_BACKBONE = "facebook/dinov2-small"
FAMILIES: dict[str, type[Body]] = {"dinov2": DinoV2, "resnet": ResNet}

# A body's "family", the "mean" and "std" of its input, and the fields of the family's class.
Architecture = Mapping[str, Any]

_CONFIG, _WEIGHTS, _PREPROCESSING = "config.json", "model.safetensors", "preprocessor_config.json"
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_KNOWN = (
    "capsjax reads DINOv2 small, base and large, such as facebook/dinov2-small, and timm's plain, "
    "wide, c, d, s and t ResNets, such as timm/resnet18.a1_in1k."
)


def build(architecture: Architecture, **options: Any) -> Body:
    sizes = {key: x for key, x in architecture.items() if key not in ("family", *_IMAGENET)}
    return look_up(FAMILIES, architecture["family"], "family")(**sizes, **options)


def is_hub_name(backbone: str) -> bool:
    """Whether it has the form of one. A folder of that name comes first."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", backbone))


def read_architecture(backbone: str) -> Architecture:
    """Fetches the weights too, if they are not at hand."""
    with _explained(backbone):
        config = json.loads(_find(backbone, _CONFIG).read_bytes())
        family = next((name for name, body in FAMILIES.items() if body.reads(config)), None)
        if not family:
            kind = config.get("architecture") or config.get("model_type")
            raise InputError(f"{backbone} is a kind of {kind} that is not supported. {_KNOWN}")
        with safetensors.safe_open(path := _find(backbone, _WEIGHTS), "numpy") as file:
            shapes = {x: tuple(file.get_slice(x).get_shape()) for x in file.keys()}  # noqa: SIM118
        sizes = FAMILIES[family].sizes_of(config, shapes)
        return {"family": family, **_normalisation(config, path.parent), **sizes}


def read_variables(backbone: str, architecture: Architecture) -> dict[str, Any]:
    body = build(architecture)
    with _explained(backbone):
        # NumPy alone could not read bfloat16.
        with safetensors.safe_open(_find(backbone, _WEIGHTS), "flax") as file:
            tensors = {x: np.asarray(file.get_tensor(x), np.float32) for x in file.keys()}  # noqa: SIM118
        variables = body.converted(tensors)
        image = jax.ShapeDtypeStruct((1, *[32 * body.side_multiple] * 2, 3), jnp.float32)
        expected = jax.eval_shape(body.init, jax.random.key(0), image)
        if jax.tree.map(np.shape, variables) != jax.tree.map(np.shape, expected):
            raise ValueError("its weights have other shapes than its config implies")
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(variables)):
            raise ValueError("its weights hold NaN or infinite values")
    return variables


def _normalisation(config: Mapping[str, Any], folder: Path) -> dict[str, tuple[float, ...]]:
    """timm states it in the config, and Transformers in a file beside that."""
    stated = config.get("pretrained_cfg", config)
    if (folder / _PREPROCESSING).is_file():
        stated = json.loads((folder / _PREPROCESSING).read_bytes())
    values = {x: stated.get(x, stated.get(f"image_{x}", usual)) for x, usual in _IMAGENET.items()}
    return {name: tuple(np.broadcast_to(x, 3).tolist()) for name, x in values.items()}


def _find(backbone: str, file: str) -> Path:
    if (folder := local_path(backbone)).is_dir():
        if not (folder / file).is_file():
            raise InputError(
                f"{backbone} has no {file}. A backbone's folder needs {_CONFIG} and {_WEIGHTS}. "
                "Pickled weights are never loaded."
            )
        return folder / file
    if folder.is_file():
        raise InputError(f"{backbone} is a file. Name the folder with {_CONFIG} and {_WEIGHTS}.")
    if not is_hub_name(backbone):
        raise InputError(f"{backbone} is no folder, nor a name on Hugging Face's hub. {_KNOWN}")
    return _from_the_hub(backbone, file)


def _from_the_hub(backbone: str, file: str) -> Path:
    """What is in the hub's cache is used without a word to the network."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    if isinstance(cached := hub.try_to_load_from_cache(backbone, file), str):
        return Path(cached)
    try:
        # A download would retry for half a minute before it said that there is no network.
        size = hub.get_hf_file_metadata(hub.hf_hub_url(backbone, file)).size or 0
        if file == _WEIGHTS:
            log.info(f"Fetching {backbone}, {size / 1e6:.0f} MB, from Hugging Face's hub.")
            with contextlib.suppress(errors.EntryNotFoundError):
                hub.hf_hub_download(backbone, _PREPROCESSING)
        return Path(hub.hf_hub_download(backbone, file))
    except (errors.RepositoryNotFoundError, errors.EntryNotFoundError):
        raise InputError(
            f"{backbone} is no folder, and the hub has no public model of that name with a "
            f"{file}. {_KNOWN}"
        ) from None
    except Exception as error:  # The hub's releases use several HTTP libraries, and their errors.
        folder = shlex.quote(backbone.partition("/")[2])
        raise InputError(
            f"Cannot fetch {backbone}: {str(error).strip().partition(chr(10))[0]}\nOn a machine "
            f"with a network, run\n  hf download {backbone} --exclude '*.bin' --local-dir "
            f"{folder}\nThen copy that folder here, and pass --backbone={folder}."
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

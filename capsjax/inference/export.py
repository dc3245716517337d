"""A trained model as one file: safetensors for capsjax, StableHLO or ONNX for other runtimes."""

import os
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from capsjax.errors import InputError, look_up
from capsjax.files import replacing
from capsjax.inference.classifier import Classifier
from capsjax.ops.forms import use_forms
from capsjax.training.saved_model import model_file, shareable


def export(model: Classifier, path: str | os.PathLike[str], half: bool = False) -> None:
    """Writes the format that the name ends in: `.safetensors`, `.stablehlo` or `.onnx`.

    The last two take float32 images `[batch, height, width, channels]`, for any batch size and on
    the scale of `predict`, and give its scores. `half` stores safetensors in float16.
    """
    path = Path(path).expanduser()
    formats: dict[str, Callable[[Classifier], bytes]] = {
        ".safetensors": lambda model: model_file(model.description, model.variables, half),
        ".stablehlo": _stablehlo,
        ".onnx": _onnx,
    }
    encode = look_up(formats, path.suffix.lower(), "file ending")
    if half and path.suffix.lower() != ".safetensors":
        raise InputError("Half precision is for .safetensors only.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file, use_forms(conv="lax", routing="stored", backend="portable"):
        file.write(encode(model))


def _scores(model: Classifier) -> Callable[[Array], Array]:
    module, variables = model.module.clone(dtype=None), jax.tree.map(np.asarray, model.variables)

    def scores(images: Float[Array, "batch height width channels"]) -> Array:
        return module.apply(variables, model.preprocessing(images)).scores  # type: ignore[union-attr]

    return scores


def _stablehlo(model: Classifier) -> bytes:
    shape = (*jax.export.symbolic_shape("batch"), *model.preprocessing.shape)
    trace = jax.export.export(jax.jit(_scores(model)), platforms=("cpu", "cuda", "tpu"))
    return bytes(trace(jax.ShapeDtypeStruct(shape, jnp.float32)).serialize())


def _onnx(model: Classifier) -> bytes:
    try:
        import jax2onnx
    except ImportError:
        raise InputError(
            'ONNX needs an extra. Install it with: pip install "capsjax[onnx]"'
        ) from None

    inputs = [("batch", *model.preprocessing.shape)]
    graph = jax2onnx.to_onnx(
        _scores(model), inputs, input_names=["images"], output_names=["scores"]
    )
    graph.metadata_props.add(key="capsjax", value=shareable(model.description).to_json())
    return graph.SerializeToString()

"""A trained model as one file: safetensors for capsjax, StableHLO or ONNX for other runtimes."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from capsjax.errors import InputError, look_up
from capsjax.files import local_path, replacing
from capsjax.inference.classifier import Classifier
from capsjax.ops.forms import use_forms
from capsjax.outputs import require_replaceable
from capsjax.training.saved_model import is_model_file, model_file, shareable

_ONNX_TOLERANCE = 0.01


def export(model: Classifier, path: str | os.PathLike[str], half: bool = False) -> None:
    """Writes the format that the name ends in: `.safetensors`, `.stablehlo` or `.onnx`.

    The last two take float32 images `[batch, height, width, channels]`, for any batch size and on
    the scale of `predict`, and give its scores. `half` stores safetensors in float16.

    A file that is there is replaced only if it is an earlier export, and not the model's own file.
    """
    path = local_path(path)

    def safetensors(model: Classifier) -> bytes:
        return model_file(model.description, model.variables, model.record, half)

    formats = {
        ".safetensors": (safetensors, is_model_file),
        ".stablehlo": (_stablehlo, _is_our_stablehlo),
        ".onnx": (_onnx, _is_our_onnx),
    }
    encode, is_ours = look_up(formats, path.suffix.lower(), "file ending")
    if half and path.suffix.lower() != ".safetensors":
        raise InputError("Half precision is for .safetensors only.")
    require_replaceable(path, is_ours, [model.origin])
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
    with jax.default_matmul_precision("highest"):  # Or an accelerator would round the products.
        return bytes(trace(jax.ShapeDtypeStruct(shape, jnp.float32)).serialize())


def _is_our_stablehlo(path: Path) -> bool:
    content = bytearray(path.read_bytes())
    try:
        return jax.export.deserialize(content).fun_name == "scores"
    except Exception:  # FlatBuffers checks nothing, so another file fails in any way.
        return False


def _is_our_onnx(path: Path) -> bool:
    """Looks for our metadata: its key, the length of its value, and how that starts."""
    return bool(re.search(rb'capsjax\x12.{1,4}\{\s*"format_version"', path.read_bytes(), re.DOTALL))


def _onnx(model: Classifier) -> bytes:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import jax2onnx
        import onnxruntime
    except ImportError:
        raise InputError("ONNX needs the extra called onnx: pip install '.[onnx]'") from None

    logging.getLogger("onnx_ir.serde").setLevel(logging.ERROR)  # It warns of every constant.
    scores, shape = _scores(model), model.preprocessing.shape
    graph = jax2onnx.to_onnx(
        scores, [("batch", *shape)], input_names=["images"], output_names=["scores"]
    )
    graph.metadata_props.add(key="capsjax", value=shareable(model.description).to_json())
    del graph.graph.value_info[:]  # The converter leaves some of these shapes out of date.
    encoded = graph.SerializeToString()
    # A user's own rule may hold operations that the converter gets wrong.
    images = np.random.default_rng(0).uniform(0, 1, (3, *shape)).astype(np.float32)
    session = onnxruntime.InferenceSession(encoded, providers=["CPUExecutionProvider"])
    with jax.default_matmul_precision("highest"):
        error = np.abs(session.run(None, {"images": images})[0] - jax.jit(scores)(images)).max()
    if not error < _ONNX_TOLERANCE:
        raise InputError(f"In ONNX this model's scores are off by {error:.2g}. Use .stablehlo.")
    return encoded

"""A trained model as one file: safetensors for capsjax, StableHLO or ONNX for other runtimes."""

import contextlib
import functools
import importlib
import logging
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from capsjax.errors import InputError, look_up
from capsjax.files import local_path, replacing
from capsjax.inference.trained import TrainedModel
from capsjax.ops.forms import use_forms
from capsjax.outputs import require_replaceable
from capsjax.runs import model_file
from capsjax.runs.description import Description

_LARGEST_PROGRAM = 2 * 10**9  # Bytes. Protobuf and FlatBuffers both end at 2³¹.
_ONNX_TOLERANCE = 0.01

Score = Callable[[Array], Array]


def export(
    model: TrainedModel, path: str | os.PathLike[str], half: bool = False, record: bool = False
) -> None:
    """Writes a trained model as one file.

    Args:
        model: from `load`.
        path: ends in `.safetensors`, which `load` opens, or in `.stablehlo` or `.onnx`. Those two
            take float32 images `[batch, height, width, channels]`, for any batch size and on the
            scale of `predict`, and give its scores. A file that is there is replaced only if it is
            an earlier export, and not the model's own file.
        half: stores the weights of a `.safetensors` file in float16.
        record: puts a digest of each of the run's cases into a `.safetensors` file. It then never
            counts them as test cases, on any machine, but whoever has a case can find it there.

    Example:
        >>> import capsjax
        >>> capsjax.export(capsjax.load("runs/demo"), "demo.onnx")  # doctest: +SKIP
    """
    path = local_path(path)

    def safetensors(model: TrainedModel) -> bytes:
        files = [model_file.encode(member, half, record) for member in model.members]
        return model_file.encode_members(model.description, files)

    formats = {
        ".safetensors": (safetensors, model_file.is_model_file),
        ".stablehlo": (_stablehlo, _is_our_stablehlo),
        ".onnx": (_onnx, _is_our_onnx),
    }
    encode, is_ours = look_up(formats, path.suffix.lower(), "file ending")
    if half and path.suffix.lower() != ".safetensors":
        raise InputError("Half precision is for .safetensors only.")
    if record and path.suffix.lower() != ".safetensors":
        raise InputError("The record of the cases is for .safetensors only.")
    size = sum(x.nbytes for member in model.members for x in jax.tree.leaves(member.variables))
    if size > _LARGEST_PROGRAM and path.suffix.lower() != ".safetensors":
        raise InputError(
            f"This model's weights take {size / 1e9:.1f} GB, and a {path.suffix} file stops at 2. "
            "Use .safetensors, or export one fold."
        )
    require_replaceable(path, is_ours, [model.origin])
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file, use_forms(conv="lax", routing="stored", backend="portable"):
        file.write(encode(model))


def _scores(model: TrainedModel, for_each: Callable[[Score], Score]) -> Score:
    """For a batch of any size. A model that must know the size is run on one image at a time."""
    module = model.module.clone(dtype=None)
    members = [(jax.tree.map(np.asarray, x.variables), x.description) for x in model.members]

    def of_one(run: Description, variables: PyTree, images: Array) -> Array:
        output = module.apply(variables, run.preprocessing(images))
        return run.task.unscaled(run.task.completed(output, images).scores)

    def of_a_batch(images: Float[Array, "batch height width channels"]) -> Array:
        first, *rest = (of_one(run, variables, images) for variables, run in members)
        return sum(rest, first) / len(members) if rest else first

    try:
        jax.eval_shape(of_a_batch, _any_batch(model))
    except (TypeError, ValueError):  # As from len(images), or from comparing the batch size.
        run = for_each(lambda image: of_a_batch(image[None])[0])
    else:
        run = of_a_batch

    def scores(images: Float[Array, "batch height width channels"]) -> Array:
        return run(images)  # `_is_our_stablehlo` knows an export by this function's name.

    return scores


def _any_batch(model: TrainedModel) -> jax.ShapeDtypeStruct:
    shape = (*jax.export.symbolic_shape("batch"), *model.preprocessing.shape)
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def _stablehlo(model: TrainedModel) -> bytes:
    trace = jax.export.export(jax.jit(_scores(model, jax.vmap)), platforms=("cpu", "cuda", "tpu"))
    # Or an accelerator would round the products.
    with jax.default_matmul_precision("highest"), _without_source_paths():
        return bytes(trace(_any_batch(model)).serialize())


@contextlib.contextmanager
def _without_source_paths() -> Iterator[None]:
    """JAX notes with each operation the files of the code that made it, the user's own too."""
    before = jax.config.values[key := "jax_traceback_in_locations_limit"]
    jax.config.update(key, 0)
    try:
        yield
    finally:
        jax.config.update(key, before)


def _is_our_stablehlo(path: Path) -> bool:
    content = bytearray(path.read_bytes())
    try:
        return jax.export.deserialize(content).fun_name == "scores"
    except Exception:  # FlatBuffers checks nothing, so another file fails in any way.
        return False


def _is_our_onnx(path: Path) -> bool:
    """Looks for our metadata: its key, the length of its value, and how that starts."""
    return bool(re.search(rb'capsjax\x12.{1,4}\{\s*"format_version"', path.read_bytes(), re.DOTALL))


def _onnx(model: TrainedModel) -> bytes:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        importlib.import_module("flax.nnx")  # Or each of the converter's plugins would fail on it.
        import jax2onnx
        import onnxruntime
    except ImportError:
        raise InputError(
            "ONNX needs the extra called onnx, which also chooses a JAX that suits the converter: "
            "pip install '.[onnx]'"
        ) from None

    logging.getLogger("onnx_ir.serde").setLevel(logging.ERROR)  # It warns of every constant.
    # The converter has no `vmap` of Flax's layers.
    scores = _scores(model, lambda one: functools.partial(jax.lax.map, one))
    shape = model.preprocessing.shape
    try:
        graph = jax2onnx.to_onnx(
            scores, [("batch", *shape)], input_names=["images"], output_names=["scores"]
        )
    except NotImplementedError as cause:
        raise InputError(
            f"ONNX cannot hold this model. Use .stablehlo. The cause: {cause}"
        ) from None
    graph.metadata_props.add(key="capsjax", value=model.description.shareable().to_json())
    del graph.graph.value_info[:]  # The converter leaves some of these shapes out of date.
    encoded = graph.SerializeToString()
    # A user's own model or rule may hold operations that the converter gets wrong.
    low, high = model.preprocessing.range_of_floats
    images = np.random.default_rng(0).uniform(low, high, (3, *shape)).astype(np.float32)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # Errors only. It warns of each unused constant.
    session = onnxruntime.InferenceSession(encoded, options, providers=["CPUExecutionProvider"])
    with jax.default_matmul_precision("highest"):
        both = session.run(None, {"images": images})[0], np.asarray(jax.jit(scores)(images))
    error = abs(np.subtract(*map(model.description.task.scaled, both))).max()
    if not error < _ONNX_TOLERANCE:
        raise InputError(f"In ONNX this model's scores are off by {error:.2g}. Use .stablehlo.")
    return encoded

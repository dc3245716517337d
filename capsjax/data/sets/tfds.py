"""Preparing and reading data sets with TFDS, without TensorFlow."""

import contextlib
import importlib.util
import io
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from capsjax.data.cache import Facts, Store
from capsjax.data.formats.pictures import conform
from capsjax.data.reading import Reading
from capsjax.data.sets import official
from capsjax.errors import InputError
from capsjax.files import is_io_failure
from capsjax.messages import log

_RECORDS_PER_READ = 256
_MIXED_SIZES_SIDE = 64
# Not the version of TFDS's own builder, whose `load` and `data_source` each expect to find another
# file format there.
_VERSION = "1.0.0"


def _import_tfds() -> ModuleType:
    # tensorflow-metadata 1.21 admits protobuf 5, as in Colab, but its generated code asks for 6.
    # That code only declares messages, which protobuf 5 reads.
    switch = "TEMPORARILY_DISABLE_PROTOBUF_VERSION_CHECK"
    with contextlib.ExitStack() as afterwards:
        if switch not in os.environ:
            os.environ[switch] = "true"
            afterwards.callback(os.environ.pop, switch)
        module = importlib.import_module("tensorflow_datasets")
    if not hasattr(module, "builder_from_directory"):  # TFDS logs a failed import, and carries on.
        raise InputError(
            "tensorflow-datasets failed to import. In a notebook, restart the runtime and load the "
            "data before importing it. To see the cause: python -c 'import tensorflow_datasets'"
        )
    return module


tfds: Any = _import_tfds()


def prepare(name: str, files: official.Files, data_dir: Path) -> Path:
    """Prepares an official data set from its files, and gives the folder that it is then in."""
    spec = official.OFFICIAL[name]

    # The stock builders read their files through TensorFlow.
    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
        VERSION = tfds.core.Version(_VERSION)

        def _info(self) -> Any:
            image = tfds.features.Tensor(shape=spec.shape, dtype=np.uint8, encoding="bytes")
            label = tfds.features.ClassLabel(names=spec.class_names)
            features = tfds.features.FeaturesDict({"image": image, "label": label})
            return tfds.core.DatasetInfo(
                builder=self, features=features, supervised_keys=("image", "label")
            )

        def _split_generators(self, dl_manager: object) -> dict[str, Any]:
            return {key: self._generate_examples(x) for key, x in spec.parse(files).items()}

        def _generate_examples(
            self, split: official.Arrays
        ) -> Iterator[tuple[int, dict[str, Any]]]:
            for number, (image, label) in enumerate(zip(*split, strict=True)):
                yield number, {"image": image, "label": int(label)}

    Builder.name = name
    file_format = "array_record" if _has_array_record() else "parquet"
    builder = Builder(data_dir=data_dir, file_format=file_format)
    log.info(f"Preparing {name} with TFDS in {builder.data_dir}. This is done once.")
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    tfds.display_progress_bar(sys.stderr.isatty())
    with contextlib.redirect_stdout(io.StringIO()):  # It would speak of a download.
        builder.download_and_prepare(download_config=config)
    return Path(builder.data_dir)


def read_prepared(folder: Path, store: Store, reading: Reading = Reading()) -> Facts:
    """Decodes a prepared data set that has an image and a class label in each example."""
    with _naming_damage(folder):
        builder = tfds.builder_from_directory(folder)
    info = builder.info
    image_key, label_key = _image_and_label(info)
    *size, channels = info.features[image_key].shape
    mixed = None in size
    shape = (*size, channels)
    if mixed:
        shape = reading.shape(_MIXED_SIZES_SIDE, _MIXED_SIZES_SIDE, channels or 3)
    dtype = np.dtype(info.features[image_key].np_dtype)
    counts = {
        name: info.splits[name].num_examples
        for name in ("train", "validation", "test")
        if name in info.splits
    }
    store.require_room(sum(counts.values()) * int(np.prod(shape)) * dtype.itemsize)
    log.info(f"Decoding {sum(counts.values()):,} images from {folder}. This is done once.")
    labelled = set()
    for name in counts:
        for example in _examples(builder, name):
            if example[label_key] >= 0:  # TFDS gives withheld labels as -1.
                store.append(f"images_{name}", conform(example[image_key].astype(dtype), shape))
                store.append(f"labels_{name}", np.array(example[label_key], np.int32))
                labelled.add(name)
    if not labelled:
        raise InputError(f"{folder} has no labelled train, validation or test split.")
    notes = [f"Images of mixed sizes are resized to {shape[0]}×{shape[1]}."] if mixed else []
    classes = info.features[label_key].names
    return {"splits": sorted(labelled), "classes": classes, "notes": notes, "resizes": mixed}


def _examples(builder: Any, name: str) -> Iterator[dict[str, Any]]:
    """A split's examples, in their stored order."""
    info, split, formats = builder.info, builder.info.splits[name], tfds.core.FileFormat
    readable = [formats.TFRECORD, formats.PARQUET] + [formats.ARRAY_RECORD] * _has_array_record()
    if info.file_format not in readable:
        raise InputError(
            f"{builder.data_dir} is in the format {info.file_format.value}, which cannot be read "
            f"here. Move it, and run: tfds build {info.name} --file_format=parquet"
        )
    with _naming_damage(builder.data_dir):
        if info.file_format == formats.TFRECORD:
            import grain  # TFDS itself reads these through TensorFlow only.

            shards = (grain.experimental.TFRecordIterDataset(str(x)) for x in split.filepaths)
            examples = map(info.features.deserialize_example_np, itertools.chain(*shards))
        else:
            source, numbers = builder.as_data_source(name), range(split.num_examples)
            runs = (numbers[x : x + _RECORDS_PER_READ] for x in numbers[::_RECORDS_PER_READ])
            examples = itertools.chain.from_iterable(map(source.__getitems__, runs))  # type: ignore[assignment]
        # A file that was cut between two records shows in nothing but their number.
        for _, example in zip(range(split.num_examples), examples, strict=True):
            yield example


@contextlib.contextmanager
def _naming_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each file format has its own kinds of error.
        if is_io_failure(error):
            raise
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"TFDS cannot read {folder} ({cause}). If it is damaged, remove it and start again."
        ) from None


def _has_array_record() -> bool:
    """It has no build for Windows."""
    return importlib.util.find_spec("array_record") is not None


def _image_and_label(info: Any) -> tuple[str, str]:
    keys = info.supervised_keys or ("image", "label")
    image, label = (
        info.features[key] if isinstance(key, str) and key in info.features else None
        for key in keys[:2]
    )
    is_image = (
        isinstance(image, tfds.features.Image | tfds.features.Tensor) and len(image.shape) == 3
    )
    if not (is_image and isinstance(label, tfds.features.ClassLabel)):
        raise InputError(
            f"{info.name} does not have one image and one class label in each example."
        )
    return keys[0], keys[1]

"""Preparing and reading data sets with TFDS, without TensorFlow."""

import contextlib
import io
import sys
import threading
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from capsjax.data import official
from capsjax.data.cache import Facts, Store
from capsjax.data.listing import Reading
from capsjax.data.pictures import conform
from capsjax.errors import InputError

_SECONDS_TO_CONNECT = 5
_RECORDS_PER_READ = 256
_MIXED_SIZES_SIDE = 64


def prepare(name: str, files: official.Files | None, data_dir: Path) -> Path:
    """Prepares an official data set from its files, which are downloaded if not given."""
    spec = official.OFFICIAL[name]
    if files is None:
        _require_connection(name)

    print(f"Preparing {name} with TFDS. This is done once.", flush=True)

    # The stock builders read their files through TensorFlow.
    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> tfds.core.DatasetInfo:
            image = tfds.features.Tensor(shape=spec.shape, dtype=np.uint8, encoding="bytes")
            label = tfds.features.ClassLabel(names=spec.class_names)
            features = tfds.features.FeaturesDict({"image": image, "label": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
            splits = spec.parse(files or _download(name, dl_manager))
            return {key: self._generate_examples(split) for key, split in splits.items()}

        def _generate_examples(
            self, split: official.Arrays
        ) -> Iterator[tuple[int, dict[str, Any]]]:
            for number, (image, label) in enumerate(zip(*split, strict=True)):
                yield number, {"image": image, "label": int(label)}

    Builder.name = name
    builder = Builder(data_dir=data_dir, file_format="array_record")
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    tfds.display_progress_bar(sys.stderr.isatty())
    with contextlib.redirect_stdout(io.StringIO()):  # Its messages name a folder that is not kept.
        builder.download_and_prepare(download_config=config)
    return Path(builder.data_dir)


def _download(name: str, manager: tfds.download.DownloadManager) -> official.Files:
    urls = official.OFFICIAL[name].urls
    try:
        paths = manager.download(list(urls))
    except (OSError, tfds.download.DownloadError) as error:
        raise _cannot_download(name) from error
    files = official.read_files(
        (Path(url).name, Path(path)) for url, path in zip(urls, paths, strict=True)
    )
    official.identify(files, "The download")
    return files


def _require_connection(name: str) -> None:
    """TFDS would wait for a dead network without a limit."""
    connected = threading.Event()

    def connect() -> None:
        url = official.OFFICIAL[name].urls[0]
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=_SECONDS_TO_CONNECT):
            connected.set()

    # In a thread, since the socket's timeout does not cover looking up the host's name.
    attempt = threading.Thread(target=connect, daemon=True)
    attempt.start()
    attempt.join(_SECONDS_TO_CONNECT)
    if not connected.is_set():
        raise _cannot_download(name)


def _cannot_download(name: str) -> InputError:
    urls = official.OFFICIAL[name].urls
    place = "FILE" if len(urls) == 1 else "FOLDER"
    return InputError(
        f"Cannot download {name}. Get {' and '.join(urls)} some other way, and pass --data={place}."
    )


def read_prepared(folder: Path, store: Store, reading: Reading = Reading()) -> Facts:
    """Decodes a prepared data set that has an image and a class label in each example."""
    builder = tfds.builder_from_directory(folder)
    info = builder.info
    if info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise InputError(
            f"{folder} is in a format that needs TensorFlow. "
            f"Prepare it with: tfds build {info.name} --file_format=array_record"
        )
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
    print(f"Decoding {sum(counts.values()):,} images. This is done once.", flush=True)
    labelled = set()
    for name, count in counts.items():
        source = builder.as_data_source(name)
        for start in range(0, count, _RECORDS_PER_READ):
            for example in source.__getitems__(range(start, min(start + _RECORDS_PER_READ, count))):
                if example[label_key] >= 0:  # TFDS gives withheld labels as -1.
                    store.append(f"images_{name}", conform(example[image_key].astype(dtype), shape))
                    store.append(f"labels_{name}", np.array(example[label_key], np.int32))
                    labelled.add(name)
    if not labelled:
        raise InputError(f"{folder} has no labelled train, validation or test split.")
    notes = [f"Images of mixed sizes are resized to {shape[0]}×{shape[1]}."] if mixed else []
    classes = info.features[label_key].names
    return {"splits": sorted(labelled), "classes": classes, "notes": notes, "resizes": mixed}


def _image_and_label(info: tfds.core.DatasetInfo) -> tuple[str, str]:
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

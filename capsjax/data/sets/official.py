"""The official files of CIFAR-10, MNIST and Fashion-MNIST: their homes, digests and formats."""

import gzip
import hashlib
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from einops import rearrange

from capsjax.errors import InputError

Files = Mapping[str, bytes]
Arrays = tuple[np.ndarray, np.ndarray]  # Images and labels.

_LARGEST_FILE = 2**26
_LARGEST_ARCHIVE = 2**28


class Official(NamedTuple):
    urls: tuple[str, ...]
    digests: Mapping[str, str]  # The MD5 of each unpacked file, since archives get repacked.
    parse: Callable[[Files], dict[str, Arrays]]
    shape: tuple[int, int, int]
    class_names: tuple[str, ...]


def _parse_cifar(files: Files) -> dict[str, Arrays]:
    def split(prefix: str) -> Arrays:
        joined = b"".join(files[name] for name in sorted(files) if name.startswith(prefix))
        rows = np.frombuffer(joined, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
        return rearrange(rows[:, 1:], "n (channels h w) -> n h w channels", h=32, w=32), rows[:, 0]

    return {"train": split("data"), "test": split("test")}


def _parse_idx(files: Files) -> dict[str, Arrays]:
    def split(prefix: str) -> Arrays:
        images = np.frombuffer(files[f"{prefix}-images-idx3-ubyte"], np.uint8, offset=16)
        labels = np.frombuffer(files[f"{prefix}-labels-idx1-ubyte"], np.uint8, offset=8)
        return (images.reshape(-1, 28, 28, 1), labels)

    return {"train": split("train"), "test": split("t10k")}


def _idx(home: str, digests: Iterable[str], class_names: Iterable[str]) -> Official:
    kinds = ("images-idx3", "labels-idx1")
    names = [f"{split}-{kind}-ubyte" for split in ("train", "t10k") for kind in kinds]
    urls = tuple(f"{home}/{name}.gz" for name in names)
    files = dict(zip(names, digests, strict=True))
    return Official(urls, files, _parse_idx, (28, 28, 1), tuple(class_names))


OFFICIAL = {
    "cifar10": Official(
        ("https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",),
        {
            "data_batch_1.bin": "5dd7e06a14cb22eb9f671a540d1b7c25",
            "data_batch_2.bin": "5ea93a67294ea407fff1d09f752e9692",
            "data_batch_3.bin": "942cd6a4bcdd0dd3c604fbe906cb4421",
            "data_batch_4.bin": "ae636b3ba5c66a11e91e8cb52e771fcb",
            "data_batch_5.bin": "53f37980c15c3d472c316c40844f3f0d",
            "test_batch.bin": "803d5f7f4d78ea53de84dbe85f74fb6d",
        },
        _parse_cifar,
        (32, 32, 3),
        ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
    ),
    "mnist": _idx(
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        (
            "6bbc9ace898e44ae57da46a324031adb",
            "a25bea736e30d166cdddb491f175f624",
            "2646ac647ad5339dbf082846283269ea",
            "27ae3e4e09519cfbb04c329615203637",
        ),
        "0123456789",
    ),
    "fashion_mnist": _idx(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        (
            "f4a8712d7a061bf5bd6d2ca38dc4d50a",
            "9018921c3c673c538a1fc5bad174d6f9",
            "8181f5470baa50b63fa0f6fddb340f0a",
            "15d484375f8d13e6eb1aabb0c3f46965",
        ),
        ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat")
        + ("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
}


def read_local_copy(path: Path) -> tuple[str, Files] | None:
    """The name and the files of the official data set at a path, if there is one."""
    if path.is_file() and not _official_name(path.name):
        found = [path] if _is_archive(path) else []
    else:
        folder = path if path.is_dir() else path.parent
        nearby = [file for depth in ("*", "*/*", "*/*/*") for file in sorted(folder.glob(depth))]
        nearby = [file for file in nearby if file.is_file()]
        found = [file for file in nearby if _official_name(file.name)]
        found = found or [file for file in nearby if _is_archive(file)]
        found = [file for file in found if file.parent == folder] or found
        if len(folders := sorted({str(file.parent) for file in found})) > 1:
            raise InputError(f"{path} holds several data sets. Pass one: {', '.join(folders)}.")
    files = read_files((file.name, file) for file in found)
    if not files:
        if path.name.lower().startswith(("cifar-10-python", "cifar-10-batches-py")):
            raise InputError(
                f"{path} is the pickled version of CIFAR-10, and pickles are never loaded. "
                f"Get {OFFICIAL['cifar10'].urls[0]} instead."
            )
        return None
    return identify(files, path), files


def read_files(named_paths: Iterable[tuple[str, Path]]) -> Files:
    """The official files among these plain files, gzipped files and tar archives."""
    files = {}
    for given_name, path in named_paths:
        try:
            if name := _official_name(given_name):
                with (gzip.open if given_name.lower().endswith(".gz") else open)(
                    path, "rb"
                ) as file:
                    files[name] = file.read(_LARGEST_FILE)
                continue
            with tarfile.open(path) as archive:
                for member in archive:
                    name = _official_name(Path(member.name).name)
                    if name and member.isfile() and (content := archive.extractfile(member)):
                        files[name] = content.read(_LARGEST_FILE)
        except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path} is damaged ({error}). Download it again.") from None
    return files


def identify(files: Files, origin: object) -> str:
    """The data set that these files are, judged by their contents."""
    digests = {name: hashlib.md5(files[name], usedforsecurity=False).hexdigest() for name in files}

    def likeness(name: str) -> tuple[int, int]:
        expected = OFFICIAL[name].digests
        return len(expected.items() & digests.items()), len(expected.keys() & digests.keys())

    closest = max(OFFICIAL, key=likeness)
    for name, digest in OFFICIAL[closest].digests.items():
        if digests.get(name) != digest:
            fault = "is not the official file" if name in files else "is missing"
            raise InputError(
                f"{origin} looks like {closest}, but {name} {fault}. "
                "Download it again, or save other data as an .npz."
            )
    return closest


def _official_name(file_name: str) -> str | None:
    """Unpacking tools and mirrors change the case and the punctuation of the names."""

    def letters(name: str) -> str:
        return re.sub(r"[-_. ]", "", name.lower().removesuffix(".gz"))

    if file_name.startswith("."):
        return None
    names = (name for official in OFFICIAL.values() for name in official.digests)
    return next((name for name in names if letters(name) == letters(file_name)), None)


def _is_archive(path: Path) -> bool:
    named_so = path.name.lower().endswith((".tar", ".tar.gz", ".tgz"))
    return named_so and not path.name.startswith(".") and path.stat().st_size < _LARGEST_ARCHIVE

"""smallNORB (LeCun, Huang and Bottou, 2004): fifty toys, each seen from 162 viewpoints."""

import gzip
import hashlib
import math
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from einops import reduce
from jaxtyping import Bool, Int

from capsjax.data.cache import Facts, Store, decode_once, stamp
from capsjax.data.dataset import Dataset, Split
from capsjax.data.sets import standard
from capsjax.errors import InputError
from capsjax.rows import Rows
from capsjax.tasks.one_label import OneLabel

Files = Mapping[tuple[str, str], Path]  # By split and kind.

_HOME = "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small"
_STEMS = {
    "train": "smallnorb-5x46789x9x18x6x2x96x96-training",
    "test": "smallnorb-5x01235x9x18x6x2x96x96-testing",
}
# The SHA-256 of each download.
_DIGESTS = {
    ("train", "dat"): "5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873",
    ("train", "cat"): "2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa",
    ("train", "info"): "de7eb932ebe7a4ee16217fead60660d0eb3d23632c2f4d1c51f88c501c17bf32",
    ("test", "dat"): "cf7104eed3e51174d2f65b66d1e5878b9da233b886f161b0d88f4510ba2c7474",
    ("test", "cat"): "ecaf6d5bb8c3bc5eab9cf0258f6d2198dd474e016e374836fc097f2e5ff509ff",
    ("test", "info"): "16adf314226327ee006d1a44db8cfef52773c06c829951d5653a9f6f310248a2",
}
_CLASSES = ("animal", "human", "airplane", "truck", "car")
# By a file's first number.
_TYPES: Mapping[int, np.dtype] = {0x1E3D4C55: np.dtype("u1"), 0x1E3D4C54: np.dtype("<i4")}
_SHAPES = {"dat": (2, 96, 96), "cat": (), "info": (4,)}  # Of one stereo pair.
_MOST_PAIRS, _INSTANCES, _PAIRS_AT_ONCE = 24_300, 10, 512


class _Viewpoints(NamedTuple):
    elevations: Int[np.ndarray, " count"]  # In degrees, as are the azimuths.
    azimuths: Int[np.ndarray, " count"]


# The viewpoints to train on. The test set then has only the others (Hinton et al., 2018).
FAMILIAR: Mapping[str, Callable[[_Viewpoints], Bool[np.ndarray, " count"]] | None] = {
    "smallnorb": None,
    "smallnorb_azimuth": lambda x: (x.azimuths >= 300) | (x.azimuths <= 40),
    "smallnorb_elevation": lambda x: x.elevations <= 40,
}


def load_named(name: str) -> Dataset:
    """From the folder in which TFDS keeps files that are put there by hand, or else a download."""
    folder = standard.writable_home() / "downloads" / "manual"
    found = _present(folder)
    files = {key: found.get(key) or _download(key, folder) for key in _DIGESTS}
    return _load(files, name, FAMILIAR[name])


def load_local(path: Path) -> Dataset | None:
    """The usual split, if this is a folder of its files, or one of them."""
    folder = (
        path.parent if path.name.lower().removesuffix(".gz") in map(_name_of, _DIGESTS) else path
    )
    if not (files := _present(folder)):
        return None
    if missing := [_name_of(key) for key in _DIGESTS if key not in files]:
        raise InputError(f"{folder} looks like smallNORB, but lacks {' and '.join(missing)}.")
    return _load(files, str(folder), None)


def _name_of(key: tuple[str, str]) -> str:
    return f"{_STEMS[key[0]]}-{key[1]}.mat"


def _present(folder: Path) -> Files:
    """Some tools unpack each file into a folder of its own name."""
    paths = (x for depth in ("*", "*/*") for x in sorted(folder.glob(f"{depth}.[mM][aA][tT]*")))
    by_name = {x.name.lower().removesuffix(".gz"): x for x in paths if x.is_file()}
    return {key: by_name[_name_of(key)] for key in _DIGESTS if _name_of(key) in by_name}


def _download(key: tuple[str, str], folder: Path) -> Path:
    from capsjax.data.sets import download

    folder.mkdir(parents=True, exist_ok=True)
    try:
        path = download.download(f"{_HOME}/{_name_of(key)}.gz", folder)
    except download.FAILURES as error:
        raise InputError(
            f"Cannot download smallNORB. Try again, or get its six files from {_HOME}/ some other "
            f"way, and put them into {folder}.\nThe cause: {error}"
        ) from None
    if hashlib.sha256(path.read_bytes()).hexdigest() != _DIGESTS[key]:
        path.unlink()
        raise InputError(f"The download of {path.name} is not the official file. Try again.")
    return path


def _load(files: Files, source: str, is_familiar: Callable[..., np.ndarray] | None) -> Dataset:
    """Each eye's image is an example."""
    paths = sorted(files.values())
    version = list(map(stamp, paths))
    arrays, _ = decode_once(list(map(str, paths)), version, lambda store: _decode(files, store))
    splits = {}
    for name in _STEMS:
        labels, info = (arrays[f"{kind}_{name}"].repeat(2, 0) for kind in ("cat", "info"))
        instances, elevations, azimuths, _ = info.T
        # There are few test toys, and the views of one are not independent.
        toys, pairs = labels * _INSTANCES + instances, -1 - np.arange(len(labels)) // 2
        split = Split(Rows.of(arrays[f"dat_{name}"]), labels, toys if name == "test" else pairs)
        if is_familiar:
            familiar = is_familiar(_Viewpoints(30 + 5 * elevations, 10 * azimuths))
            split = split.take(np.flatnonzero(familiar if name == "train" else ~familiar))
        splits[name] = split
    return Dataset(splits, OneLabel(_CLASSES), source, is_standard=True)


def _decode(files: Files, store: Store) -> Facts:
    for name in _STEMS:
        pairs, labels, info = (_matrix(files[name, kind], kind) for kind in _SHAPES)
        if not len(pairs) == len(labels) == len(info) or not np.isin(labels, range(5)).all():
            raise InputError(
                f"{files[name, 'cat']} does not give one of five classes to each of "
                f"{len(pairs):,} pairs, with {len(info):,} viewpoints. Download the files again."
            )
        store.extend(f"cat_{name}", labels)
        store.extend(f"info_{name}", info)
        for start in range(0, len(pairs), _PAIRS_AT_ONCE):
            some = pairs[start : start + _PAIRS_AT_ONCE].astype(np.float32)
            halved = reduce(some, "n eye (h 2) (w 2) -> (n eye) h w 1", "mean")
            store.extend(f"dat_{name}", halved.round().astype(np.uint8))
    return {"splits": list(_STEMS)}


def _matrix(path: Path, kind: str) -> np.ndarray:
    """A file has its type, its rank and at least three sides, and then the numbers."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            code, rank = np.frombuffer(file.read(8), "<i4").tolist()
            if code not in _TYPES or rank != 1 + len(_SHAPES[kind]):
                raise ValueError("it is not the matrix that its name says")
            count, *rest = np.frombuffer(file.read(4 * max(rank, 3)), "<i4")[:rank].tolist()
            if tuple(rest) != _SHAPES[kind] or not 0 < count <= _MOST_PAIRS:
                raise ValueError(f"its shape is {[count, *rest]}")
            size = count * math.prod(rest) * _TYPES[code].itemsize
            if len(content := file.read(size + 1)) != size:
                raise ValueError("its length is not that of its header")
    except (ValueError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}). Download it again.") from None
    return np.frombuffer(content, _TYPES[code]).reshape(count, *rest)

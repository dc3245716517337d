"""Data sets in TFDS's folder: the official ones, which are prepared there, and any other."""

import contextlib
import os
import shutil
from pathlib import Path

import numpy as np

from capsjax.data.cache import Facts, Store, decode_once, stamp
from capsjax.data.dataset import Dataset, Split
from capsjax.data.reading import Reading
from capsjax.data.sets import official
from capsjax.errors import InputError
from capsjax.files import cache_folder
from capsjax.messages import log
from capsjax.rows import Rows
from capsjax.tasks.one_label import OneLabel

# Of the decoded sets, for a cache that was written without them. It may be the only copy.
_CHECKSUMS = {
    "cifar10": "9da8e0527065287f",
    "mnist": "182fcc44ab060b01",
    "fashion_mnist": "28610549df9d43b6",
}


def tfds_home() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()


def find_prepared(folder: Path) -> Path | None:
    """The newest version of a TFDS data set, which lies at name/version or name/config/version."""
    patterns = (f"{levels}dataset_info.json" for levels in ("", "*.*.*/", "*/*.*.*/"))
    found = [file.parent for pattern in patterns for file in folder.glob(pattern)]
    found = [version for version in found if "incomplete" not in version.name]
    if len(choices := sorted({str(version.parent) for version in found})) > 1:
        raise InputError(f"{folder} holds several data sets. Pass one: {', '.join(choices)}.")
    return max(
        found, key=lambda path: [part.zfill(9) for part in path.name.split(".")], default=None
    )


def load_prepared(folder: Path, reading: Reading) -> Dataset:
    def decode(store: Store) -> Facts:
        from capsjax.data.sets import tfds

        return tfds.read_prepared(folder, store, reading)

    source, version = str(folder.resolve()), stamp(folder / "dataset_info.json")
    return _from_cache(source, *decode_once((source, *reading[:2]), version, decode))


def load_official(name: str, files: official.Files | None = None) -> Dataset:
    """From the copy in TFDS's folder. Without one, from these files, or else a download."""

    def decode(store: Store) -> Facts:
        from capsjax.data.sets import tfds

        folder = find_prepared(tfds_home() / name)
        if not folder:
            home = writable_home()
            folder = find_prepared(home / name) or tfds.prepare(
                name, files or _download(name), home
            )
        return tfds.read_prepared(folder, store)

    return _from_cache(name, *decode_once(name, None, decode, _CHECKSUMS[name]))


def writable_home() -> Path:
    with contextlib.suppress(OSError):
        tfds_home().mkdir(parents=True, exist_ok=True)
    if tfds_home().is_dir() and os.access(tfds_home(), os.W_OK):
        return tfds_home()
    log.warning(f"{tfds_home()} cannot be written, so the cache folder stands in for it.")
    return cache_folder("tfds")


def _download(name: str) -> official.Files:
    from capsjax.data.sets import download

    urls, folder = official.OFFICIAL[name].urls, cache_folder(f"downloads/{name}")
    try:
        paths = [download.download(url, folder) for url in urls]
    except download.FAILURES as error:
        place = "FILE" if len(urls) == 1 else "FOLDER"
        raise InputError(
            f"Cannot download {name}. Try again, or get {' and '.join(urls)} some other way, and "
            f"pass --data={place}.\nThe cause: {error}"
        ) from None
    try:
        files = official.read_files((path.name, path) for path in paths)
        official.identify(files, "The download")
    finally:
        shutil.rmtree(folder)  # If it is wrong, the next try must not find it here.
    return files


def _from_cache(source: str, arrays: dict[str, np.ndarray], facts: Facts) -> Dataset:
    splits = {
        name: Split(Rows.of(arrays[f"images_{name}"]), np.array(arrays[f"labels_{name}"]))
        for name in facts["splits"]
    }
    class_names, notes = tuple(facts["classes"]), tuple(facts["notes"])
    return Dataset(splits, OneLabel(class_names), source, notes, facts["resizes"])

"""Official and prepared data sets, on small stand-ins in the official formats."""

import functools
import gzip
import hashlib
import http.server
import io
import socket
import tarfile
import threading

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import capsjax
from capsjax.data.listing import Reading
from capsjax.data.official import OFFICIAL
from capsjax.data.sources import load_dataset

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(0, 256, (6, 32, 32, 3), np.uint8)
GREY = RANDOM.integers(0, 256, (6, 28, 28, 1), np.uint8)


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch, tmp_path):
    """Gives each data set's files. Their homes become a loopback port where nothing listens."""
    monkeypatch.setenv("CAPSJAX_CACHE", str(tmp_path / "cache"))
    rows = [bytes([n]) + image.transpose(2, 0, 1).tobytes() for n, image in enumerate(COLOUR)]
    labels = bytes(range(6))
    idx = [bytes(16) + GREY[:5].tobytes(), bytes(8) + labels[:5]]
    idx += [bytes(16) + GREY[5:].tobytes(), bytes(8) + labels[5:]]
    files = {}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name, contents in {"cifar10": rows, "mnist": idx}.items():
            files[name] = dict(zip(OFFICIAL[name].digests, contents, strict=True))
            digests = {file: hashlib.md5(data).hexdigest() for file, data in files[name].items()}
            monkeypatch.setitem(OFFICIAL, name, OFFICIAL[name]._replace(digests=digests))
            move_home(monkeypatch, name, closed.getsockname()[1])
        yield files


def move_home(monkeypatch, name, port):
    urls = tuple(f"http://127.0.0.1:{port}/{url.split('/')[-1]}" for url in OFFICIAL[name].urls)
    monkeypatch.setitem(OFFICIAL, name, OFFICIAL[name]._replace(urls=urls))


def write_archive(folder, files):
    path = folder / "cifar-10-binary.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def assert_holds(data, images):
    train, test = data.splits["train"], data.splits["test"]
    assert (sorted(train.labels), list(test.labels)) == ([0, 1, 2, 3, 4], [5])
    for split in (train, test):
        np.testing.assert_array_equal(split.images, images[split.labels])


def test_a_local_archive_is_prepared_once_and_then_known_by_name(tmp_path, stand_ins):
    archive = write_archive(tmp_path, stand_ins["cifar10"])
    data = load_dataset(str(archive))
    assert_holds(data, COLOUR)
    assert (data.source, data.class_names[3]) == ("cifar10", "cat")
    archive.unlink()
    assert_holds(load_dataset("CIFAR-10"), COLOUR)


def test_idx_files_may_be_unpacked_or_renamed(tmp_path, stand_ins):
    (folder := tmp_path / "my digits" / "raw").mkdir(parents=True)
    for name, data in stand_ins["mnist"].items():
        if "labels" in name:
            (folder / f"{name.upper()}.GZ").write_bytes(gzip.compress(data))
        else:
            (folder / name.replace("-idx", ".idx")).write_bytes(data)
    assert_holds(load_dataset(str(folder.parent)), GREY)


@pytest.mark.parametrize(("content", "message"), [(b"0", "not the official"), (None, "is missing")])
def test_a_copy_is_judged_by_its_contents(tmp_path, stand_ins, content, message):
    files = stand_ins["cifar10"] | {"test_batch.bin": content}
    archive = write_archive(tmp_path, {name: data for name, data in files.items() if data})
    with pytest.raises(capsjax.InputError, match=f"test_batch.bin .*{message}"):
        load_dataset(str(archive))


def test_the_first_use_downloads(tmp_path, stand_ins, monkeypatch):
    write_archive(tmp_path, stand_ins["cifar10"])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        move_home(monkeypatch, "cifar10", server.server_port)
        try:
            assert_holds(load_dataset("cifar10"), COLOUR)
        finally:
            server.shutdown()


def test_without_a_network_the_message_names_the_file_and_the_flag():
    with pytest.raises(capsjax.InputError, match="cifar-10-binary.tar.gz .* --data=FILE"):
        load_dataset("cifar10")


def test_any_prepared_image_set_is_read_by_name_or_path(tmp_path, monkeypatch):
    class Pets(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("2.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=["cat", "dog"])
            features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for n in range(4):
                yield n, {"image": Image.new("RGB", (5 + n, 9), (n % 2, 7, 9)), "label": n % 2}

    builder = Pets(data_dir=tmp_path, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    for source in (builder.name, builder.data_dir):
        data = load_dataset(source, Reading(image_size=6))
        images, labels = data.splits["train"].images[:], data.splits["train"].labels
        assert (images.shape, data.class_names) == ((4, 6, 6, 3), ("cat", "dog"))
        np.testing.assert_array_equal(images[:, 3, 3, 0], labels)

"""Official and prepared data sets, on small stand-ins in the official formats."""

import contextlib
import gzip
import hashlib
import io
import shutil
import socket
import tarfile

import numpy as np
import pytest
from PIL import Image
from tensorboardX.record_writer import RecordWriter

import capsjax
from capsjax.data.reading import Reading
from capsjax.data.sets import download
from capsjax.data.sets.official import OFFICIAL
from capsjax.data.sets.tfds import tfds
from capsjax.data.sources import load_dataset

from helpers import contents, python, serving

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(0, 256, (6, 32, 32, 3), np.uint8)
GREY = RANDOM.integers(0, 256, (6, 28, 28, 1), np.uint8)


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch, tmp_path):
    """Gives each data set's files. Their homes become a loopback port where nothing listens."""
    monkeypatch.setenv("CAPSJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(download.download.retry, "sleep", lambda seconds: None)
    rows = [bytes([n]) + image.transpose(2, 0, 1).tobytes() for n, image in enumerate(COLOUR)]
    labels = bytes(range(6))
    idx = [bytes(16) + GREY[:5].tobytes(), bytes(8) + labels[:5]]
    idx += [bytes(16) + GREY[5:].tobytes(), bytes(8) + labels[5:]]
    files = {}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name, stored in {"cifar10": rows, "mnist": idx}.items():
            files[name] = dict(zip(OFFICIAL[name].digests, stored, strict=True))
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
    with serving(write_archive(tmp_path, stand_ins["cifar10"]).read_bytes(), 503) as server:
        move_home(monkeypatch, "cifar10", server.server_port)
        assert_holds(load_dataset("cifar10"), COLOUR)
    assert not any(tmp_path.glob("cache/downloads/*"))


def test_a_wrong_download_is_refused_and_not_kept(tmp_path, monkeypatch):
    with serving(b"<html>Please log in") as server:
        move_home(monkeypatch, "cifar10", server.server_port)
        with pytest.raises(capsjax.InputError, match="is damaged"):
            load_dataset("cifar10")
    assert not any(tmp_path.glob("cache/downloads/*"))


@pytest.mark.parametrize("file_format", ["array_record", "parquet"])
def test_the_prepared_copy_stays_in_the_users_folder_and_is_used_again(
    tmp_path, stand_ins, monkeypatch, file_format
):
    monkeypatch.setattr(
        "capsjax.data.sets.tfds._has_array_record", lambda: file_format != "parquet"
    )
    first = load_dataset(str(write_archive(tmp_path, stand_ins["cifar10"])))
    [shard] = tmp_path.glob(f"tfds/cifar10/*/*test.{file_format}*")
    before = contents(tmp_path / "tfds")
    shutil.rmtree(tmp_path / "cache")
    assert load_dataset("cifar10").fingerprint() == first.fingerprint()
    assert contents(tmp_path / "tfds") == before
    shutil.rmtree(tmp_path / "cache")
    shard.write_bytes(shard.read_bytes()[:99])
    with pytest.raises(capsjax.InputError, match="TFDS cannot read .*cifar10"):
        load_dataset("cifar10")


def test_a_copy_in_tensorflows_own_format_is_used(tmp_path, monkeypatch):
    class Cifar10(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("3.0.2")

        def _info(self):
            image, label = (
                tfds.features.Image(shape=(32, 32, 3)),
                tfds.features.ClassLabel(num_classes=10),
            )
            features = tfds.features.FeaturesDict({"image": image, "label": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager):
            return {
                "train": self._generate_examples(range(5)),
                "test": self._generate_examples([5]),
            }

        def _generate_examples(self, numbers):
            return ((n, {"image": Image.fromarray(COLOUR[n]), "label": n}) for n in numbers)

    def write_without_tensorflow(path, examples):
        with contextlib.closing(RecordWriter(str(path))) as writer:
            for _, example in examples:
                writer.write(example)

    adapter = tfds.core.file_adapters.TfRecordFileAdapter
    monkeypatch.setattr(adapter, "write_examples", staticmethod(write_without_tensorflow))
    Cifar10.name = "cifar10"
    Cifar10(data_dir=tmp_path / "tfds", file_format="tfrecord").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    assert_holds(load_dataset("cifar10"), COLOUR)
    shutil.rmtree(tmp_path / "cache")
    next(tmp_path.glob("tfds/cifar10/3.0.2/*test.tfrecord*")).write_bytes(b"")
    with pytest.raises(capsjax.InputError, match="TFDS cannot read"):
        load_dataset("cifar10")


def test_the_cache_stands_in_for_a_folder_that_cannot_be_written(tmp_path, stand_ins, capsys):
    (tmp_path / "tfds").touch()
    assert_holds(load_dataset(str(write_archive(tmp_path, stand_ins["cifar10"]))), COLOUR)
    assert "tfds cannot be written" in capsys.readouterr().err


@pytest.mark.slow
def test_tfds_works_on_a_protobuf_older_than_its_generated_code():
    script = """
import os
from google.protobuf import runtime_version
runtime_version.MAJOR, runtime_version.MINOR = 5, 29
before = dict(os.environ)
from capsjax.data.sets.tfds import tfds
print(tfds.core.Version("1.0.0"), [x for x in os.environ if "CHECK" in x and x not in before])
"""
    assert python("-c", script).stdout == "1.0.0 []\n"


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

"""What capsjax has stored is checked when it is read."""

import errno
import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import safetensors.numpy
from PIL import Image

import capsjax
from capsjax.cli.main import main
from capsjax.data import cache
from capsjax.data.reading import Reading
from capsjax.data.sources import load_dataset
from capsjax.runs import checkpoints, saved_model

from helpers import (
    ROOT,
    assert_close,
    contents,
    easy_images,
    edit_json,
    python,
    save_image,
    write_folders,
)

IMAGES = easy_images(8)[0]


def zero_the_tail(path):
    data = path.read_bytes()
    path.write_bytes(data[: -len(data) // 20].ljust(len(data), b"\0"))


def truncate(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPSJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture(params=["1", "new"])
def model_file(request, finished_run, tmp_path):
    path = tmp_path / "model.safetensors"
    if request.param == "new":
        capsjax.export(capsjax.load(finished_run), path)
    else:
        shutil.copy(ROOT / "tests/formats/1/model.safetensors", path)
    return path


@pytest.mark.parametrize("damage", [zero_the_tail, truncate, Path.unlink])
@pytest.mark.parametrize("name", ["images.npy", "files.npy", "index.json"])
def test_a_damaged_cache_is_rebuilt(tmp_path, own_cache, name, damage):
    def read():
        data = load_dataset(tmp_path / "data")
        return data.fingerprint(), data.splits["train"].files.tolist()

    write_folders(tmp_path / "data")
    whole = read()
    damage(next(own_cache.rglob(name)))
    assert read() == whole


def test_a_whole_cache_is_used_and_an_old_one_only_with_a_known_checksum(own_cache):
    calls = []

    def decode(store):
        calls.append(store.append("rows", np.ones(3)))
        return {}

    cache.decode_once("x", 1, decode)
    cache.decode_once("x", 1, decode)
    checksum = json.loads((index := next(own_cache.rglob("index.json"))).read_text())["checksum"]
    edit_json(index, lambda record: record.pop("checksum"))
    cache.decode_once("x", 1, decode, checksum)
    assert len(calls) == 1
    cache.decode_once("x", 1, decode)
    assert len(calls) == 2


def test_files_of_one_size_and_age_that_swap_classes_are_decoded_again(tmp_path):
    a, b = (
        save_image(tmp_path / x / "1.bmp", np.full((4, 4), n, np.uint8)) for n, x in enumerate("ab")
    )
    for path in (a, b):
        os.utime(path, ns=(0, 0))
    assert load_dataset(tmp_path).splits["train"].images[:][:, 0, 0, 0].tolist() == [0, 1]
    spare = a.rename(tmp_path / "spare")
    b.rename(a)
    spare.rename(b)
    assert load_dataset(tmp_path).splits["train"].images[:][:, 0, 0, 0].tolist() == [1, 0]


@pytest.mark.slow
def test_the_compile_cache_is_bounded_and_heals(own_cache, monkeypatch):
    script = """
import jax
from capsjax.cli import compile_cache
compile_cache.enable()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
print(jax.config.jax_compilation_cache_max_size, jax.jit(lambda x: x + 1)(1))
"""
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    (own_cache / "compiled").mkdir(parents=True)
    (own_cache / "compiled/undated-cache").touch()
    assert python("-c", script).stdout == f"{2**30} 2\n"
    [entry] = own_cache.glob("compiled/*-cache")
    entry.write_bytes(bytes(99))
    assert python("-c", script).stderr == ""
    assert entry.read_bytes() != bytes(99)


def test_weights_in_column_order_are_exported_as_they_are(finished_run, tmp_path):
    model = capsjax.load(finished_run)
    expected = model.predict(IMAGES)
    model.variables = jax.tree.map(lambda x: np.array(x, order="F"), model.variables)
    for half, tolerance in ((False, 0), (True, 0.01)):
        capsjax.export(model, tmp_path / "model.safetensors", half)
        assert_close(
            capsjax.load(tmp_path / "model.safetensors").predict(IMAGES), expected, tolerance
        )


def rewrite(path, change):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    change(arrays := safetensors.numpy.load_file(path), metadata)
    safetensors.numpy.save_file(arrays, path, metadata)


def drop_a_tensor(path):
    rewrite(path, lambda arrays, _: arrays.pop("params/classes/transforms"))


def put_in_a_nan(path):
    rewrite(path, lambda arrays, _: arrays["params/classes/transforms"].put(0, np.nan))


def widen_the_config(path):
    def change(_, metadata):
        metadata["capsjax"] = metadata["capsjax"].replace('"class_dim": 4', '"class_dim": 8')

    rewrite(path, change)


@pytest.mark.parametrize(
    "damage", [zero_the_tail, truncate, drop_a_tensor, put_in_a_nan, widen_the_config]
)
def test_a_damaged_model_file_is_refused_by_name(model_file, damage):
    damage(model_file)
    with pytest.raises(
        capsjax.InputError, match="model.safetensors (is damaged|is not a whole|cannot)"
    ):
        capsjax.load(model_file)


def test_one_changed_bit_in_a_model_file_is_found(finished_run, tmp_path):
    capsjax.export(capsjax.load(finished_run), path := tmp_path / "model.safetensors")
    data = bytearray(path.read_bytes())
    data[-4] ^= 1
    path.write_bytes(data)
    with pytest.raises(capsjax.InputError, match="digest does not match"):
        capsjax.load(path)


def test_a_damaged_shipped_model_is_refused(tmp_path, monkeypatch):
    copy = Path(shutil.copy(saved_model._SHIPPED["cifar10"], tmp_path))
    copy.write_bytes(copy.read_bytes()[:-2] + bytes(2))
    monkeypatch.setitem(saved_model._SHIPPED, "cifar10", copy)
    with pytest.raises(capsjax.InputError, match="cifar10.safetensors is damaged"):
        capsjax.load("cifar10")


@pytest.mark.parametrize(
    "edit",
    [
        lambda x: x["model"].update(rule="uniform"),
        lambda x: x["class_names"].reverse(),
        lambda x: x["class_names"].pop(),
        lambda x: x["preprocessing"].update(mean=[0.1]),
        lambda x: x.update(format_version=1),
        lambda x: x.pop("digest"),
    ],
)
def test_an_edited_config_is_refused_by_name(run, edit):
    edit_json(run / "config.json", edit)
    with pytest.raises(capsjax.InputError, match="config.json cannot be used. It was edited"):
        capsjax.load(run)


@pytest.mark.parametrize(
    "edit",
    [
        lambda x: x["model"].update(class_dim=8),
        lambda x: x["class_names"].pop(),
        lambda x: x["preprocessing"].update(std=[0]),
        lambda x: x.update(task="regression"),
    ],
)
def test_an_edited_config_of_format_1_is_refused_if_it_cannot_be_right(tmp_path, edit):
    run = shutil.copytree(ROOT / "tests/formats/1/run", tmp_path / "run")
    edit_json(run / "config.json", edit)
    with pytest.raises(capsjax.InputError, match="run.* is damaged"):
        capsjax.load(run)


def test_where_a_run_runs_and_what_its_classes_are_called_may_be_edited(run):
    edits = {"routing_form": "stored", "memory_gib": 3, "class_names": ["ant", "1", "cow"]}
    edit_json(run / "config.json", lambda x: x.update(edits))
    model = capsjax.load(run)
    assert (model.config.routing_form, model.class_names) == ("stored", ["ant", "1", "cow"])


@pytest.mark.slow
@pytest.mark.parametrize("text", ["[1]", '{"a": 1}', "{"])
def test_a_damaged_result_is_worked_out_again(run, text):
    (run / "result.json").write_text(text)
    assert main(["train", f"--workdir={run}"]) == 0
    assert json.loads((run / "result.json").read_text())["test_count"] == 13


def fail_once(monkeypatch, owner, name, error, when=lambda *_: True):
    real, errors = getattr(owner, name), [error]

    def flaky(*arguments, **options):
        if errors and when(*arguments):
            raise errors.pop()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, flaky)


EIO = OSError(errno.EIO, "Input/output error")


@pytest.mark.slow
@pytest.mark.parametrize(
    "failure",
    [
        (ocp.Checkpointer, "restore", EIO),
        (ocp.Checkpointer, "restore", ValueError("UNKNOWN: [OS error 5: EIO Input/output error]")),
        (ocp.Checkpointer, "restore", ValueError("UNAVAILABLE: Input/output error")),
        (Path, "iterdir", EIO, lambda path: path.name == "checkpoints"),
        (Path, "read_bytes", EIO, lambda path: path.name == "config.json"),
    ],
)
def test_an_io_error_stops_the_run_and_changes_nothing(run, failure, monkeypatch, capsys):
    (run / "result.json").unlink()
    before = contents(run)
    fail_once(monkeypatch, *failure)
    assert main(["train", f"--workdir={run}"]) == 2
    assert "Input/output error" in capsys.readouterr().err
    assert contents(run) == before


def test_a_checkpoint_that_seems_missing_once_is_read_again(run, monkeypatch, capsys):
    fail_once(monkeypatch, ocp.Checkpointer, "restore", FileNotFoundError())
    assert (
        checkpoints.Checkpoints(run / "checkpoints")._first_whole([60, 50], "variables").step == 60
    )
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("damage", [Path.unlink, truncate, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize(
    "name", ["record/metadata", "variables/manifest.ocdbt", "variables/_METADATA"]
)
def test_real_damage_is_not_taken_for_an_io_error(run, name, damage):
    damage(run / "checkpoints/60" / name)
    *_, before, _ = (kept := checkpoints.Checkpoints(run / "checkpoints")).steps
    assert kept._first_whole([61, 60, before], "variables").step == before


def test_an_io_error_does_not_make_an_image_unreadable(tmp_path, monkeypatch):
    write_folders(tmp_path)
    fail_once(monkeypatch, Image, "open", EIO)
    with pytest.raises(OSError, match="Cannot read .*00.png.*Input/output error"):
        load_dataset(tmp_path, Reading(skip_unreadable=True))
    assert len(load_dataset(tmp_path, Reading(skip_unreadable=True)).splits["train"]) == 90


def test_a_new_version_is_cached_beside_files_that_cannot_be_removed(own_cache, monkeypatch):
    """As on Windows, while they are mapped."""

    def cached(version):
        def decode(store):
            store.extend(f"of_{version}", np.array([version]))
            return {}

        return {
            name: x.tolist() for name, x in cache.decode_once("data", version, decode)[0].items()
        }

    cached(1)
    with monkeypatch.context() as locked:
        locked.setattr(shutil, "rmtree", lambda *_, **__: None)
        assert cached(2) == cached(2) == {"of_2": [2]}
    assert cached(3) == {"of_3": [3]}
    assert len(list(own_cache.rglob("*.npy"))) == 1

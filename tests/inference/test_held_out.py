"""A test score never includes an image that the run has seen."""

import shutil

import numpy as np
import pytest
from PIL import Image

import capsjax
from capsjax.cli.main import main
from capsjax.data import digests
from capsjax.data.reading import Reading
from capsjax.data.sources import load_dataset
from capsjax.data.split import membership
from capsjax.data.split.division import in_three_splits

from helpers import as_format_1, easy_images, edit_json, save_image, tiny_config


def pixels(split):
    return sorted(image.tobytes() for image in split.images[:])


@pytest.fixture(scope="module")
def splits(folder_run):
    return in_three_splits(load_dataset(folder_run / "data", Reading(group="folder")), 0.2).splits


@pytest.fixture
def home(folder_run, tmp_path):
    """A copy of the run, whose own data is a copy too."""
    shutil.copytree(folder_run, tmp_path, dirs_exist_ok=True)
    source = str(tmp_path / "data")
    edit_json(tmp_path / "run/config.json", lambda x: x["data"].update(source=source))
    return tmp_path


def add_one(data):
    save_image(data / "a/p00/new.png", easy_images(1, seed=5)[0][0])


def add_a_class_of_large_colour_images(data):
    for number in range(100):
        save_image(data / f"A0/x/{number}.png", np.full((12, 20, 3), number, np.uint8))


def add_a_deep_image(data):
    save_image(data / "a/p00/deep.png", np.full((8, 8), 30000, np.uint16))


def rename_a_patient(data):
    (data / "a/p00").rename(data / "a/p99")


def save_all_again(data):
    for path in list(data.rglob("*.png")):
        Image.open(path).save(path.with_name(f"{99 - int(path.stem)}.bmp"))
        path.unlink()


def copy_every_image(data):
    for path in list(data.rglob("*.png")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))


@pytest.mark.parametrize(
    "change",
    [
        add_one,
        add_a_class_of_large_colour_images,
        rename_a_patient,
        save_all_again,
        copy_every_image,
    ],
)
def test_the_test_images_are_found_in_changed_data(home, splits, change, capsys):
    change(home / "data")
    assert pixels(capsjax.load(home / "run").test_split()) == pixels(splits["test"])
    assert "12 of its 12 are there" in capsys.readouterr().err


def test_files_are_known_when_their_pixels_are_decoded_another_way(home, splits):
    add_a_deep_image(home / "data")
    images = capsjax.load(home / "run").test_split().images[:]
    np.testing.assert_array_equal(images, splits["test"].images[:].astype(np.uint16) * 257)


@pytest.mark.parametrize("change", [lambda data: None, add_one])
@pytest.mark.parametrize("stored_as", ["run", "model file", "run of format 1"])
def test_a_copy_of_grouped_data_gives_the_same_test_images(home, splits, change, stored_as):
    change(copy := shutil.copytree(home / "data", home / "copy"))
    if stored_as == "run of format 1":
        as_format_1(home / "run")
    model = capsjax.load(home / "run")
    if stored_as == "model file":
        capsjax.export(model, home / "model.safetensors", half=True)
        model = capsjax.load(home / "model.safetensors")
    assert pixels(model.test_split(copy)) == pixels(splits["test"])


def test_the_commands_score_the_test_images_only(home, capsys):
    add_one(home / "data")
    assert main(["evaluate", str(home / "run")]) == 0
    assert "(12 of 12)" in capsys.readouterr().out


def test_seen_images_are_left_out_of_other_data(folder_run, splits, capsys):
    new, labels = easy_images(30, seed=9)
    seen = [splits[name].images[:2] for name in ("train", "validation")]
    images, labels = np.concatenate([new, *seen]), np.resize(labels, 34)
    model = capsjax.load(folder_run / "run")
    for data in ((images, labels), {"x_test": images, "y_test": labels}):
        np.testing.assert_array_equal(model.test_split(data).images, new)
        assert "has seen them: 4 images" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "role"), [("train", "Training"), ("validation", "Validation")])
def test_a_score_on_seen_images_is_not_called_a_test_score(
    folder_run, splits, tmp_path, name, role, capsys
):
    np.savez(tmp_path / "seen.npz", x_test=splits[name].images, y_test=splits[name].labels)
    assert main(["evaluate", str(folder_run / "run"), f"--data={tmp_path / 'seen.npz'}"]) == 0
    output = capsys.readouterr().out
    assert f"{role} accuracy" in output
    assert "Test" not in output


def test_data_that_has_lost_its_test_images_is_refused(home, splits):
    for path in list((home / "data").rglob("*.png")):
        if digests.of_files([path]) in splits["test"].files:
            path.unlink()
    with pytest.raises(capsjax.InputError, match="no longer holds any of the run's test images"):
        capsjax.load(home / "run").test_split()


@pytest.mark.parametrize(
    "forget", [as_format_1, lambda run: (run / "image_digests.npz").write_bytes(bytes(99))]
)
def test_a_run_without_a_record_scores_its_data_only_if_that_is_unchanged(home, splits, forget):
    forget(home / "run")
    assert pixels(capsjax.load(home / "run").test_split()) == pixels(splits["test"])
    add_one(home / "data")
    with pytest.raises(capsjax.InputError, match="no record of its test images"):
        capsjax.load(home / "run").test_split()


@pytest.mark.slow
def test_training_names_test_images_that_the_parent_has_seen(folder_run, splits, tmp_path, capsys):
    x, y = easy_images(60, seed=3)
    data = {"x_train": x, "y_train": y, "x_test": splits["train"].images[:5], "y_test": y[:5]}
    capsjax.train_and_evaluate(tiny_config("", init_from=str(folder_run / "run")), tmp_path, data)
    assert "5 of the 5 test images are copies" in capsys.readouterr().err


def test_each_wanted_image_is_found_once_by_either_digest():
    wanted = np.uint64([[1, 10], [1, 10], [2, 20], [3, 30], [4, 40]])
    present = np.uint64([[9, 90], [1, 10], [1, 10], [1, 10], [2, 21], [5, 30]])
    assert membership.find(wanted, present).tolist() == [1, 2, 4, 5]

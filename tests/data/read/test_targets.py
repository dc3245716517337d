"""Which labels are the values of a regression."""

import numpy as np
import pytest

import capsjax
from capsjax.cli.main import main
from capsjax.data.reading import Reading
from capsjax.data.sources import load_dataset

from helpers import easy_images, save_image

IMAGES = easy_images(80)[0]
AGES = 20 + np.arange(80) % 40
WEIGHTS = AGES * 1.25 - 30.5


def read(source, **flags):
    return load_dataset(source, Reading(**flags))


def values_of(dataset):
    assert dataset.task.name == "values"
    return np.concatenate([x.labels for x in dataset.splits.values()])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faces")
    for number, (image, age) in enumerate(zip(IMAGES, AGES, strict=True)):
        save_image(folder / "images" / f"{age}_{number:02}.png", image)
    return folder


def listed(home, separator=",", **columns):
    paths = [f"images/{age}_{n:02}.png" for n, age in enumerate(AGES)]
    rows = [["image", *columns], *zip(paths, *columns.values(), strict=True)]
    (path := home / "list.csv").write_text("\n".join(separator.join(map(str, x)) for x in rows))
    return path


def test_fractions_are_values_unasked_and_whole_floats_are_classes():
    assert values_of(read((IMAGES, WEIGHTS))).ravel().tolist() == WEIGHTS.tolist()
    assert read((IMAGES, np.c_[WEIGHTS, AGES])).class_names == ("y0", "y1")
    assert read((IMAGES, AGES % 3.0)).class_names == ("0", "1", "2")


@pytest.mark.parametrize("first", [0, 1])
def test_many_classes_that_are_numbered_from_the_start_stay_classes(first, home):
    labels = AGES - 20 + first
    assert read((IMAGES, labels)).task.classes == 40
    assert read(listed(home, label=labels)).task.classes == 40


@pytest.mark.parametrize("layout", ["arrays", "list", "list from 1", "folders", "pixels"])
def test_ages_are_refused_with_two_flags_that_both_work(layout, home, tmp_path):
    ages, place = AGES - 19 * (layout == "list from 1"), "age"
    source = listed(home, age=ages)
    if layout == "arrays":
        source, place = (IMAGES, ages), "y"
    elif layout == "folders":
        source, place = tmp_path, "folder"
        for number, (image, age) in enumerate(zip(IMAGES, ages, strict=True)):
            save_image(tmp_path / str(age) / f"{number}.png", image)
    elif layout == "pixels":
        header = ",".join(["age", *(f"pixel{n}" for n in range(64))])
        table = np.c_[ages, IMAGES.reshape(80, -1)]
        np.savetxt(source := tmp_path / "pixels.csv", table, "%d", ",", header=header, comments="")
    with pytest.raises(capsjax.InputError, match=f"(?s)--target={place}.*--label={place}"):
        read(source)
    assert sorted(values_of(read(source, target=place)).ravel()) == sorted(ages)
    assert read(source, label=place).task.classes == 40


@pytest.mark.parametrize("heading", ["weight", "label"])
@pytest.mark.parametrize("separator", [",", ";"])
def test_a_column_of_fractions_is_read_with_either_decimal_mark(heading, separator, home):
    texts = [str(x).replace(".", "," if separator == ";" else ".") for x in WEIGHTS]
    dataset = read(listed(home, separator, **{heading: texts}))
    assert dataset.class_names == (heading,)
    assert values_of(dataset).ravel().tolist() == WEIGHTS.tolist()
    assert values_of(read(home)).ravel().tolist() == WEIGHTS.tolist()


def test_the_name_of_a_list_does_not_say_that_ages_are_classes(home):
    listed(home, age=AGES)
    with pytest.raises(capsjax.InputError, match="--target=age"):
        read(home, label="list.csv")
    assert values_of(read(home, target="list.csv")).ravel().tolist() == AGES.tolist()


def test_a_few_fractions_are_classes_if_a_flag_says_so(home):
    grades = AGES % 3 / 2
    assert read(listed(home, grade=grades), label="grade").class_names == ("0", "1", "0.5")
    assert read((IMAGES, grades), label="y").task.classes == 3


def test_a_missing_target_is_left_out_and_counted(home):
    gaps = ["", "NaN", "#N/A", "-", *WEIGHTS[4:]]
    from_arrays = read((IMAGES, np.r_[[np.nan] * 4, WEIGHTS[4:]]))
    for dataset in (from_arrays, read(listed(home, weight=gaps))):
        assert values_of(dataset).ravel().tolist() == WEIGHTS[4:].tolist()
        assert np.array_equal(dataset.splits["train"].images[:], IMAGES[4:])
        assert any("lack of a target: 4 cases" in note for note in dataset.notes)
    both = values_of(read(listed(home, weight=gaps, age=AGES), target="age,weight"))
    np.testing.assert_array_equal(both, np.c_[AGES, np.r_[[np.nan] * 4, WEIGHTS[4:]]])


@pytest.mark.parametrize("slip", ["inf", "12 kg", "1.2.3"])
def test_a_target_that_is_no_number_is_named_with_its_case(slip, home):
    with pytest.raises(capsjax.InputError, match=rf"20_00.png is '{slip}' in .*list.csv"):
        read(listed(home, weight=[slip, *WEIGHTS[1:]]))


def test_an_infinite_target_in_an_array_is_refused():
    with pytest.raises(capsjax.InputError, match=r"train\[79\].*infinite"):
        read((IMAGES, np.r_[WEIGHTS[1:], np.inf]))


def test_among_several_columns_each_number_is_offered(home):
    with pytest.raises(capsjax.InputError, match=r"(?s)--target=age.*--target=weight"):
        read(listed(home, age=AGES, weight=WEIGHTS))
    with pytest.raises(capsjax.InputError, match="--target and --label"):
        read(home, target="age", label="weight")


def test_a_target_may_be_a_part_of_the_name_and_a_written_list_reads_back(home, tmp_path, capsys):
    flags = [f"--data={home / 'images'}", r"--target=(\d+)_", f"--workdir={tmp_path / 'out'}"]
    assert main(["inspect", *flags, f"--list={tmp_path / 'cases.csv'}"]) == 0
    assert "--target=value reads" in capsys.readouterr().out
    dataset = read(tmp_path / "cases.csv", target="value")
    for split in dataset.splits.values():
        assert [int(x.path.name[:2]) for x in split.entries] == split.labels[:, 0].tolist()

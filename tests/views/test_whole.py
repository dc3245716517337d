"""Whatever is given to `predict`: each image is read by itself, and a doubtful scale is named."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

import capsjax
from capsjax import analysis
from capsjax.data.sources import load_dataset
from capsjax.inference.trained import TrainedModel

from helpers import assert_close, easy_images, save_image

IMAGES = easy_images(3, seed=4)[0]


@pytest.fixture(scope="module")
def model(folder_run):
    return capsjax.load(folder_run / "run")


@pytest.fixture(scope="module")
def expected(model):
    scores = model.predict(IMAGES)
    assert scores.argmax(1).tolist() == [0, 1, 2]
    return scores


def with_preprocessing(model, **changes):
    preprocessing = dataclasses.replace(model.preprocessing, **changes)
    run = dataclasses.replace(model.description, preprocessing=preprocessing)
    return TrainedModel(run, [model.members[0]._replace(description=run)])


@pytest.fixture(scope="module")
def of_floats_to_255(model):
    return with_preprocessing(model, conventional=False)


def in_palette(pixels):
    """Its indices run the other way from its levels."""
    image = Image.fromarray(255 - pixels[..., 0])
    image.putpalette(np.uint8(np.arange(255, -1, -1)).repeat(3).tobytes())
    return image


def test_one_image_gives_one_row(model, expected):
    large = IMAGES[0].repeat(60, 0).repeat(60, 1).repeat(3, 2)
    assert model.predict(large).argmax(1).tolist() == [0]
    for image in (IMAGES[0], IMAGES[0, ..., 0], Image.fromarray(IMAGES[0, ..., 0])):
        assert_close(model.predict(image), expected[:1])
    assert_close(model.predict(IMAGES[..., 0]), expected)


def test_an_array_that_fits_two_readings_is_refused(model):
    colour = with_preprocessing(model, shape=(8, 8, 3))
    with pytest.raises(capsjax.InputError, match="channels first, or three grey ones"):
        colour.view.model_inputs(IMAGES[..., 0])


def test_no_images_give_no_rows_or_one_clear_line(model):
    for nothing in ([], iter(()), IMAGES[:0], np.zeros((0, 20, 20, 3))):
        assert model.predict(nothing).shape == (0, 3)
    with pytest.raises(capsjax.InputError, match="batch is empty"):
        analysis.capsule_health(model, IMAGES[:0])


@pytest.mark.parametrize("given", [None, 5, ["a.png", 5], [IMAGES[0], "a.png"], [[1, 2], [3]]])
def test_what_is_no_image_is_refused(model, given):
    with pytest.raises(capsjax.InputError):
        model.predict(given)


def test_paths_and_images_may_come_from_any_iterable(model, expected, tmp_path):
    paths = [save_image(tmp_path / f"{n}.png", image) for n, image in enumerate(IMAGES)]
    for given in (
        iter(paths),
        np.array(list(map(str, paths))),
        map(Image.open, paths),
        iter(IMAGES),
    ):
        assert_close(model.predict(given), expected)


def test_images_of_several_types_in_a_list_keep_their_scales(model, expected):
    given = [in_palette(IMAGES[0]), np.float32(IMAGES[1] / 255), IMAGES[2].astype(np.uint16) * 257]
    assert_close(model.predict(given), expected)
    assert_close(model.predict(list(map(in_palette, IMAGES))), expected)


def test_files_of_several_types_keep_their_scales(model, of_floats_to_255, expected, tmp_path):
    png = save_image(tmp_path / "0.png", IMAGES[0])
    pgm = save_image(tmp_path / "1.pgm", IMAGES[1].astype(np.uint16) * 257)
    unit = save_image(tmp_path / "2.tif", np.float32(IMAGES[2] / 255))
    full = save_image(tmp_path / "3.tif", np.float32(IMAGES[2]))
    assert_close(model.predict([png, pgm, unit]), expected)
    assert_close(of_floats_to_255.predict([png, full]), expected[::2])
    with pytest.raises(capsjax.InputError, match="(?s)1 of the images.*3.tif runs from"):
        model.predict([png, full])
    with pytest.raises(capsjax.InputError, match="(?s)1 of the images.*2.tif seems to be on"):
        of_floats_to_255.predict([png, unit])


def test_a_doubtful_scale_is_named(model, of_floats_to_255, capsys):
    with pytest.raises(capsjax.InputError, match="scale of 0 to 1, but .* read on 0 to 255"):
        of_floats_to_255.predict(IMAGES / 255)
    of_floats_to_255.predict(np.float32([IMAGES[0], IMAGES[1] / 255, 0 * IMAGES[2]]))
    assert "1 of 3 may be on a scale of 0 to 1" in capsys.readouterr().err
    model.predict(IMAGES.astype(np.uint16))
    assert "3 of 3 may be on a scale of 0 to 255" in capsys.readouterr().err
    model.predict(0 * IMAGES)
    assert capsys.readouterr().err == ""


def test_training_files_of_several_types_share_one_scale_or_are_refused(tmp_path):
    save_image(tmp_path / "a/0.png", IMAGES[0])
    save_image(tmp_path / "b/1.pgm", IMAGES[1].astype(np.uint16) * 257)
    save_image(tmp_path / "b/2.tif", np.float32(IMAGES[2] / 255))
    assert_close(load_dataset(tmp_path).splits["train"].images[:], IMAGES / 255)
    save_image(tmp_path / "b/2.tif", np.float32(IMAGES[2]))
    with pytest.raises(capsjax.InputError, match="2.tif: it runs from .* such as 0.png"):
        load_dataset(tmp_path)


def test_training_images_in_a_list_share_one_scale_or_are_refused():
    data = load_dataset((list(map(in_palette, IMAGES)), [0, 1, 2]))
    np.testing.assert_array_equal(data.splits["train"].images, IMAGES.repeat(3, -1))
    with pytest.raises(capsjax.InputError, match="mixes floats and uint8"):
        load_dataset(([IMAGES[0], IMAGES[1] / 255], [0, 1]))

"""Single image files, as cameras, scanners and editors save them."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from capsjax.data import pictures
from capsjax.data.images import Preprocessing
from capsjax.data.rows import Rows

from helpers import assert_close, save_image


def read(path, channels=1):
    pixels = pictures.read_picture(path, (*pictures.read_header(path)[:2], channels))[None]
    return np.asarray(Preprocessing.fit(Rows.of(pixels), False).to_unit_range(pixels))[0]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "name", ["L.png", "P.gif", "RGB.BMP", "RGBA.png", "LA.png", "CMYK.tif", "RGB.jpg", "L.pgm"]
)
def test_every_mode_gives_one_level_and_one_shape(tmp_path, name, channels):
    Image.new("L", (6, 4), 128).convert(name.split(".")[0]).save(tmp_path / name)
    assert_close(read(tmp_path / name, channels), np.full((4, 6, channels), 0.501961))


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", ">u2"), ("a.tif", "<u2")])
def test_16_bits_keep_their_levels(tmp_path, name, dtype):
    path = save_image(tmp_path / name, np.array([[0, 1000], [32768, 65535]], dtype))
    assert_close(read(path).ravel(), [0, 0.015259, 0.500008, 1])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_rotation_is_applied(tmp_path, name):
    pixels, exif = np.zeros((20, 40), np.uint8), Image.Exif()
    pixels[:8, :8], exif[ExifTags.Base.Orientation] = 255, 6
    upright = read(save_image(tmp_path / name, pixels, exif=exif))[..., 0]
    assert upright.shape == (40, 20)
    assert upright[[2, 2, -2], [-2, 2, -2]].round().tolist() == [1, 0, 0]


def test_black_and_white_both_show_on_transparency(tmp_path):
    pixels = np.uint8([[[0, 255], [255, 255], [0, 0]]] * 2)
    assert_close(read(save_image(tmp_path / "a.png", pixels))[0].ravel(), [0, 1, 0.501961])


@pytest.mark.parametrize(("name", "level"), [("a.png", 1), ("a.png", 255), ("a.jpg", 255)])
def test_masks_are_read_whatever_marks_the_foreground(tmp_path, name, level):
    mask = np.tri(16, dtype=bool)
    path = save_image(tmp_path / name, mask * np.uint8(level))
    np.testing.assert_array_equal(pictures.read_mask(path, (16, 16)), mask)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    with pytest.raises(pictures.Unreadable, match="huge.png: it is over the limit of 64,000,000"):
        pictures.read_header(tmp_path / "huge.png")

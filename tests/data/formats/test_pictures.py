"""Single image files, as cameras, scanners and editors save them."""

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile

from capsjax.data.formats import masks, pictures
from capsjax.rows import Rows
from capsjax.views.preprocessing import Preprocessing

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
    np.testing.assert_array_equal(masks.of_file(path).cut() > 0, mask)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    with pytest.raises(pictures.Unreadable, match="huge.png: it is over the limit of 64,000,000"):
        pictures.read_header(tmp_path / "huge.png")


@pytest.fixture(params=[("RGB", 1), ("RGB", 6), ("L", 8), ("CMYK", 3)], ids=str)
def large_jpeg(request, tmp_path):
    """Smooth shapes under fine grain, with sides that are no multiple of a JPEG's blocks."""
    random, exif = np.random.default_rng(0), Image.Exif()
    mode, exif[ExifTags.Base.Orientation] = request.param
    shapes = Image.fromarray(random.integers(40, 216, (6, 8, 3), np.uint8)).resize((803, 605))
    pixels = np.uint8(np.clip(shapes + random.normal(0, 8, (605, 803, 3)), 0, 255))
    Image.fromarray(pixels).convert(mode).save(tmp_path / "a.jpg", exif=exif)
    return tmp_path / "a.jpg"


@pytest.mark.parametrize("shape", [(20, 30, 3), (48, 40, 1)])
def test_the_quick_way_to_decode_a_jpeg_stays_close_to_decoding_it_whole(large_jpeg, shape):
    with Image.open(large_jpeg) as image:
        whole = pictures.pixels_of(image, shape).astype(int)
    assert 0 < np.abs(pictures.read_picture(large_jpeg, shape) - whole).mean() < 0.5


def test_a_large_jpeg_is_never_decoded_at_its_whole_size(large_jpeg, monkeypatch):
    sizes, load = [], JpegImageFile.load
    monkeypatch.setattr(JpegImageFile, "load", lambda x: (sizes.append(x.size), load(x))[1])
    pictures.read_picture(large_jpeg, (20, 30, 3))
    assert set(sizes) == {(101, 76)}

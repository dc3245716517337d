"""Which values of a mask are foreground, in files and in arrays."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import capsjax
from capsjax.data.pictures import Decoding
from capsjax.data.readers.reading import Reading
from capsjax.data.sources import load_dataset

from scenes import block, build, noise, offers, read, said

INSIDE = block() > 0


def numbered_objects():
    mask = np.zeros((16, 16), np.uint16)
    mask[INSIDE] = np.arange(64) // 2 + 1
    return mask


def with_a_void_border():
    return np.where(INSIDE, 1, block(10, start=3)).astype(np.uint8)


def in_colours(inside, outside):
    return np.uint8([outside, inside])[INSIDE.astype(int)]


def in_a_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(colours)
    return image


ARRAYS = {
    "ones": block(inside=1),
    "white": block(),
    "booleans": INSIDE,
    "several classes": block(inside=1) + block(4, inside=2),
    "numbered objects": numbered_objects(),
    "a void border": with_a_void_border(),
    "dark red": in_colours((128, 0, 0), (0, 0, 0)),
    "black on a clear layer": in_colours((0, 0, 0, 255), (0, 0, 0, 0)),
    "white on clear white": in_colours((255, 255, 255, 255), (255, 255, 255, 0)),
    "white on opaque black": in_colours((255, 255, 255, 255), (0, 0, 0, 255)),
}
PALETTES = {
    "white first": in_a_palette(block(inside=0, outside=1), [255, 255, 255, 0, 0, 0]),
    "a coloured background": in_a_palette(block(inside=1), [68, 1, 84, 253, 231, 36]),
    "a void border": in_a_palette(with_a_void_border(), [0, 0, 0, 128, 0, 0] + [224] * 762),
}


def write(root, *masks):
    build(root, {"images/{}.png": None}, len(masks))
    (root / "masks").mkdir()
    for number, mask in enumerate(masks):
        image = mask if isinstance(mask, Image.Image) else Image.fromarray(mask)
        image.save(root / "masks" / f"{number}.png")
    return root


def as_arrays(*masks):
    return noise(0, (len(masks), 16, 16)), np.array(masks)


def assert_inside(data, expected=INSIDE):
    for mask in data.splits["train"].labels[:]:
        np.testing.assert_array_equal(mask, expected, strict=True)


@pytest.mark.parametrize("name", ARRAYS)
def test_files_and_arrays_follow_one_rule(tmp_path, name):
    masks = [ARRAYS[name]] * 2
    for data in (read(write(tmp_path, *masks)), load_dataset(as_arrays(*masks))):
        assert_inside(data)
        assert "25.0% of the pixels" in said(data)


@pytest.mark.parametrize("name", PALETTES)
def test_palettes(tmp_path, name):
    assert_inside(read(write(tmp_path, PALETTES[name], PALETTES[name])))


def test_masks_that_were_saved_in_different_ways(tmp_path):
    ways = ("ones", "white", "black on a clear layer", "dark red")
    assert_inside(read(write(tmp_path, *map(ARRAYS.get, ways))))


def test_soft_edges_are_cut_at_half(tmp_path):
    soft = ndimage.gaussian_filter(block(), 1.2)
    for data in (read(write(tmp_path, soft, soft)), load_dataset(as_arrays(soft, soft))):
        assert_inside(data, soft > soft.max() / 2)
    assert_inside(load_dataset(as_arrays(soft / 255, soft / 255)), soft > 127.5)


def test_colours_without_black_are_named(tmp_path):
    mask = in_colours((253, 231, 36), (68, 1, 84))
    with pytest.raises(capsjax.InputError, match="No mask has a zero") as refusal:
        read(write(tmp_path, mask, mask))
    assert offers(refusal.value) == ["--foreground='#440154'", "--foreground='#fde724'"]
    assert_inside(read(tmp_path, offers(refusal.value)[1]))


def test_inverted_masks_get_a_hint_that_works(tmp_path):
    assert "--foreground=0" in said(read(write(tmp_path, ~block(), ~block())))
    assert_inside(read(tmp_path, "--foreground=0"))


@pytest.mark.parametrize("text", ["7", "red", "#12", ","])
def test_a_foreground_that_no_mask_has_is_refused(text):
    with pytest.raises(
        capsjax.InputError, match="names none of the masks' values, which are 0, 255"
    ):
        load_dataset(as_arrays(block(), block()), Reading(foreground=text))


@pytest.mark.parametrize("decoding", [Decoding.EXACT, Decoding.DRAFT])
def test_a_run_of_an_earlier_format_keeps_the_masks_that_it_had(tmp_path, decoding):
    mask = with_a_void_border()
    for source in (write(tmp_path, mask, mask), as_arrays(mask, mask)):
        assert_inside(load_dataset(source, Reading(decoding=decoding)), mask > 0)

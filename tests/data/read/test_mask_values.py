"""Which class each value of a mask is, in files and in arrays."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import capsjax
from capsjax.data.formats import masks
from capsjax.data.reading import Reading
from capsjax.data.sources import load_dataset
from capsjax.tasks.overlap import OUTSIDE, VOID

from helpers import save_image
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
        np.testing.assert_array_equal(mask == 1, expected)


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
    ways = ("ones", "white", "black on a clear layer")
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


def labels_of(root, flags=""):
    return read(root, flags).splits["train"].labels[:]


def readings_of(root):
    """The masks under each set of flags that the refusal offers."""
    with pytest.raises(capsjax.InputError, match="Say which is meant") as refusal:
        read(root)
    return [labels_of(root, flags) for flags in offers(refusal.value)]


def test_black_on_white_is_refused_with_both_readings(tmp_path):
    dark, light = readings_of(write(tmp_path, ~block(), ~block()))
    assert (dark == INSIDE).all() and (light != INSIDE).all()
    assert read(tmp_path, "--foreground=0").task.mask_values == (255, 0)


def test_several_classes_on_white_are_refused_and_then_stay_apart(tmp_path):
    mask = np.where(block(4) > 0, 0, block(inside=128, outside=255)).astype(np.uint8)
    dark, _ = readings_of(write(tmp_path, mask, mask))
    assert np.bincount(dark[0].ravel()).tolist() == [192, 16, 48]


def test_an_object_that_fills_most_of_its_image_is_no_background(tmp_path):
    assert (labels_of(write(tmp_path, block(14, start=1))) == (block(14, start=1) > 0)).all()


@pytest.mark.parametrize("side", [2, 8])
@pytest.mark.parametrize("empty", [0, 9])
def test_white_beside_class_numbers_is_void_however_small_or_rare_the_lesion(tmp_path, side, empty):
    margin = np.where(np.arange(16)[:, None] < 2, 255, np.zeros((16, 16))).astype(np.uint8)
    masks = np.array([margin + block(side, inside=1)] * 3 + [margin] * empty)
    assert sorted(map(bytes, labels_of(write(tmp_path, *masks)))) == sorted(map(bytes, masks))


@pytest.mark.parametrize("ones", [0, 4])
def test_one_stray_pixel_never_turns_objects_into_void(tmp_path, ones):
    stray = block() + block(1, inside=1, start=0)
    merged, _, _ = readings_of(write(tmp_path, stray, *[block()] * 3, *[block(inside=1)] * ones))
    assert (merged[:, INSIDE] == 1).all()


def test_volumes_that_were_saved_with_1_or_255_have_one_structure():
    masks = np.array([[block(inside=1 if n % 2 else 255)] * 6 for n in range(4)])
    data = load_dataset((noise(0, masks.shape), masks))
    assert (data.splits["train"].labels[:] == INSIDE).all()


def test_masks_that_each_count_their_objects_are_merged_and_classes_are_not():
    columns = np.broadcast_to(np.arange(16, dtype=np.uint8), (16, 16))
    counting = [np.where(columns <= count, columns, 0) for count in range(1, 7)]
    assert load_dataset(as_arrays(*counting)).class_names == ("background", "foreground")
    assert load_dataset(as_arrays(*counting), Reading(classes="all")).task.classes == 7
    assert load_dataset(as_arrays(*counting[-2:])).task.classes == 7


def write_jpegs(root, mask):
    for n in range(4):
        save_image(root / f"images/{n}.png", noise(n, mask.shape[:2]))
        save_image(root / f"masks/{n}.jpg", np.roll(mask, n, 0))
    return np.array([np.roll(mask, n, 0) for n in range(4)])


@pytest.mark.parametrize("flags", ["", "--classes=100=a,255=b"])
def test_the_values_of_a_jpeg_stay_apart(tmp_path, flags):
    masks = write_jpegs(tmp_path, np.hstack([block(inside=100), block()]))
    assert (labels_of(tmp_path, flags) == masks // 100).mean() > 0.99


def test_thin_lines_in_a_jpeg_are_one_structure(tmp_path):
    masks = write_jpegs(tmp_path, np.uint8(255 * (np.indices((64, 64)).sum(0) % 11 == 0)))
    assert (labels_of(tmp_path) == (masks > 0)).mean() > 0.99


def test_jpegs_in_several_colours_are_refused(tmp_path):
    both = np.hstack([in_colours(x, (0, 0, 0)) for x in ((255, 0, 0), (0, 255, 0))])
    masks = write_jpegs(tmp_path, both.repeat(3, 0).repeat(3, 1))
    with pytest.raises(capsjax.InputError, match="JPEGs in several colours"):
        read(tmp_path)
    assert (labels_of(tmp_path, "--foreground=all") == masks.any(-1)).mean() > 0.95


def test_few_levels_of_anti_aliasing_are_no_classes(tmp_path):
    disc = np.hypot(*(np.indices((32, 32)) - 14.2)) < 9
    smooth = np.uint8(255 * disc.reshape(16, 2, 16, 2).mean((1, 3)))
    assert read(write(tmp_path, smooth, smooth, block())).task.classes == 2


def test_a_file_for_each_structure_gives_it_its_name_and_the_smaller_lies_on_top(tmp_path):
    organs = {"liver": block(inside=1), "a cyst": block(2), "spleen": block(3, 1, start=0)}
    build(tmp_path, {"s{}/ct.png": None} | {f"s{{}}/masks/{x}.png": y for x, y in organs.items()})
    data = read(tmp_path)
    assert data.class_names == ("background", "a cyst", "liver", "spleen")
    assert data.class_counts("train").tolist() == [6 * x for x in (183, 4, 60, 9)]
    chosen = read(tmp_path, "--classes=5=Liver")
    assert (chosen.task.mask_values, chosen.class_counts("train")[1]) == ((0, 5), 6 * 64)
    assert read(tmp_path, "--foreground=all").class_counts("train")[1] == 6 * 73
    with pytest.raises(capsjax.InputError, match="no class 'a cyst'"):
        data.labelled_for(chosen.task, data.splits["train"])


def test_the_files_of_many_structures_are_never_all_in_memory(tmp_path):
    mask = np.pad(block(), (0, 240))
    organs = {f"s{{}}/masks/{a}{b}.png": mask for a in "abcdefgh" for b in "abcdefgh"}
    build(tmp_path, {"s{}/ct.png": mask} | organs, 2)
    tracemalloc.start()
    assert read(tmp_path).task.classes == 65
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * mask.size


@pytest.mark.parametrize("text", ["7", "#123456"])
def test_a_foreground_that_no_mask_has_is_refused(text):
    with pytest.raises(
        capsjax.InputError, match="names none of the masks' values, which are 0, 255"
    ):
        load_dataset(as_arrays(block(), block()), Reading(foreground=text))


ROW = np.uint8([0, 0, 0, 1, 1, 4, 4, 255])


def classes_of(row=ROW, **reading):
    mask = np.tile(row, (1, 8, 1))
    data = load_dataset((noise(0, mask.shape), mask), Reading(**reading))
    return (
        data.class_names[1:],
        data.task.mask_values,
        data.splits["train"].labels[:][0, 0].tolist(),
    )


@pytest.mark.parametrize(
    ("reading", "names", "values", "numbers"),
    [
        ({}, ("1", "4"), (0, 1, 4), [1, 1, 2, 2, VOID]),
        ({"foreground": "all"}, ("foreground",), (0, 1), [1, 1, 1, 1, VOID]),
        ({"foreground": "4"}, ("foreground",), (0, 4), [0, 0, 1, 1, VOID]),
        ({"classes": "ALL"}, ("1", "4"), (0, 1, 4), [1, 1, 2, 2, VOID]),
        ({"classes": "all", "void": "none"}, ("1", "4", "255"), (0, 1, 4, 255), [1, 1, 2, 2, 3]),
        ({"classes": "4 = rim, 1=core,"}, ("rim", "core"), (0, 4, 1), [2, 2, 1, 1, VOID]),
        ({"classes": "1=Cell,4=cell"}, ("cell",), (0, 1), [1, 1, 1, 1, VOID]),
        ({"classes": "0=Background,4", "void": "1"}, ("4",), (0, 4), [VOID, VOID, 1, 1, 0]),
        ({"foreground": "4,255"}, ("foreground",), (0, 4), [0, 0, 1, 1, 1]),
    ],
)
def test_which_class_each_value_is(reading, names, values, numbers):
    assert classes_of(**reading) == (names, values, [0, 0, 0, *numbers])


@pytest.mark.parametrize(
    ("reading", "cause"),
    [
        ({"classes": "liver"}, "needs whole numbers"),
        ({"classes": "1,1"}, "names a value twice"),
        ({"classes": "7"}, "names none of the masks' values, which are 0, 1, 4"),
        ({"classes": "all", "foreground": "1"}, "Give one"),
        ({"classes": "all", "row": ROW // 2 + 1}, "No mask has a zero"),
        ({"classes": "all", "row": np.arange(600) // 2 * 2 % 599, "void": "none"}, "limit is 253"),
        ({"within": "mask"}, "--within is for files"),
    ],
)
def test_what_cannot_be_meant_is_refused(reading, cause):
    with pytest.raises(capsjax.InputError, match=cause):
        classes_of(**reading)


def test_images_keep_their_sizes_and_colours_and_fields_of_view_count(tmp_path):
    colours = np.uint8([(0, 0, 0), (0, 0, 255), (255, 0, 0)])
    numbers = [np.arange(300 * side).reshape(300, side) // 900 % 3 for side in (20, 31)]
    for name, mask in zip("ab", numbers, strict=True):
        save_image(tmp_path / f"images/{name}.png", noise(name, mask.shape))
        save_image(tmp_path / f"truth/{name}.png", colours[mask])
        save_image(tmp_path / f"fov/{name}_fov.png", np.indices(mask.shape)[1] > 4)
    data = read(tmp_path, "--classes=all --within=fov")
    assert data.class_names == ("background", "#0000ff", "#ff0000")
    np.testing.assert_array_equal(masks.palette(data.task.mask_values), colours)
    for ours, mask in zip(data.splits["train"].labels[:], numbers, strict=True):
        assert (ours[:, :5] == np.where(mask[:, :5], VOID, OUTSIDE)).all()
        assert (ours[:, 5:] == mask[:, 5:]).all()
    (tmp_path / "fov/b_fov.png").unlink()
    with pytest.raises(capsjax.InputError, match="--within finds no file"):
        read(tmp_path, "--within=fov")

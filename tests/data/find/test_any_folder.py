"""Whatever a folder or a list holds, it gives a data set or an `InputError`."""

import contextlib
import json
import random

import numpy as np
import pytest

import capsjax
from capsjax.data.reading import Reading
from capsjax.data.sources import load_dataset
from capsjax.data.split import leaks
from capsjax.data.split.division import divide
from capsjax.settings.keys import Data

from helpers import save_image
from scenes import block, noise

FOLDERS = [
    "train",
    "test",
    "val",
    "images",
    "masks",
    "label",
    "a",
    "b",
    "Train_images",
    "1st_manual",
    "0",
    "é ",
    "ab",
    "ab.",
    "patient1",
    "patient2",
    "[x]",
    "all",
]
STEMS = [
    "0",
    "1",
    "2",
    "01",
    "a",
    "a_mask",
    "0_mask",
    "1_mask_1",
    "img1",
    "mask",
    "_",
    "a (1)",
    "²",
]
HEADINGS = ["id", "path", "label", "Class", "mask", "split", "patient", "lesion_id", "x", "", "dx"]
CELLS = [
    "0",
    "1",
    "-1",
    "1.0",
    "",
    "a",
    "b",
    "a|b",
    "a b",
    "train",
    "test",
    '"',
    "..",
    "/",
    "\0",
    "²",
    "x" * 300,
    "9" * 5000,
    "0.png",
]
SAID = [
    *FOLDERS,
    *HEADINGS,
    "folder",
    "*_mask*",
    "(",
    "a,b",
    ",",
    ".",
    "list.csv",
    "list.csv,x",
    *("{label}/*", "**/{case}", "*/{case}_{structure}", "{channel}/{case}.png", "{split}/**"),
    *("{group}/{case}", "{case}", "{x}", "{case}/x/", "**/{label}_{case}"),
    r"\d",
    " ",
]


def random_list(draw, images):
    def cell(column):
        path = draw.choice(images)
        names = [path, path.rpartition("/")[2], path.rpartition("/")[2][:-4]]
        is_a_file = draw.random() < (0.95 if column == 0 else 0.1)
        return names[style] if is_a_file else draw.choice(cells)

    width, style = draw.randint(1, 4), draw.randrange(3)
    cells, header = (
        draw.sample(CELLS, draw.randint(1, 4)),
        ["id", *draw.choices(HEADINGS, k=width - 1)],
    )
    rows = [[cell(column) for column in range(width)] for _ in range(draw.randint(0, 6))]
    if draw.random() < 0.15:
        records = (dict(zip(header, row, strict=True)) for row in rows)
        return "metadata.jsonl", "\n".join(map(json.dumps, records))
    lines = map(draw.choice(",,,;\t ").join, [header] * (draw.random() < 0.8) + rows)
    return draw.choice(["list.csv", "train.csv", "test.txt"]), "\n".join(lines)


def try_random_data(root, seed):
    """Whether it was read."""
    draw = random.Random(seed)
    folders, stems = draw.sample(FOLDERS, 3), draw.sample(STEMS, draw.randint(1, 4))
    places = [
        draw.choices(folders, k=draw.choice([0, 1, 1, 2, 2])) for _ in range(draw.randint(1, 4))
    ]
    images = ["/".join([*x, f"{y}.png"]) for x in places for y in stems if draw.random() < 0.9] or [
        "0.png"
    ]
    for name in images:
        save_image(root / name, block() if draw.random() < 0.4 else noise(name))
    sources = [root]
    for _ in range(draw.choice([0, 0, 1, 1, 2])):
        name, text = random_list(draw, images)
        sources.append(root.joinpath(*draw.choice([[], [], places[0]]), name))
        sources[-1].parent.mkdir(parents=True, exist_ok=True)
        sources[-1].write_text(text, "utf-8")
    keys = [key for key in ("images", "masks", "label", "group") if draw.random() < 0.12]
    said = {key: draw.choice(draw.choice([SAID, folders])) for key in keys}
    reading = Reading(**said, skip_unreadable=draw.random() < 0.3)
    tasks = ["structures" if draw.random() < 0.7 else "one_label"]
    try:
        data = leaks.with_families(load_dataset(draw.choice(sources), reading, tasks))
    except capsjax.InputError:
        return False
    assert all(len(split) == len(split.labels) > 0 for split in data.splits.values())
    leaks.describe(data)
    with contextlib.suppress(capsjax.InputError):
        divide(data, Data(validation_fraction=0.1))
    return True


@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.thorough)])
def test_random_folders_and_lists(tmp_path, count):
    were_read = [try_random_data(tmp_path / str(seed), seed) for seed in range(count)]
    assert 0.1 < sum(were_read) / count < 0.9


def test_images_that_are_all_named_like_masks_are_read_when_the_flags_say_so(tmp_path):
    for number in range(4):
        save_image(tmp_path / f"a/{number}_mask.png", np.full((4, 4), number, np.uint8))
        save_image(tmp_path / f"b/{number}_mask.png", np.eye(4, dtype=np.uint8))
    dataset = load_dataset(tmp_path, Reading(masks="b"))
    assert (dataset.task.name, len(dataset.splits["train"])) == ("structures", 4)

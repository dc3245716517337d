"""Tasks that are made from MNIST. Each split draws on digits of its own."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy.random import RandomState  # Unlike the newer generators, it never changes its stream.
from scipy import ndimage

from capsjax.data.dataset import Dataset, Split
from capsjax.data.split import holdout
from capsjax.rows import Rows
from capsjax.tasks.one_label import OneLabel
from capsjax.tasks.task import Task
from capsjax.tasks.two_labels import TwoLabels

Digits = UInt8[np.ndarray, "count height width 1"]
Pair = Float[np.ndarray, "2"]
Matrix = Float[np.ndarray, "2 2"]
Maker = Callable[[Split, RandomState], Split]

_SPLITS = ("train", "validation", "test")
_VALIDATION_SHARE = 1 / 12  # 5,000 of MNIST's 60,000.
_SHIFTED_SIDE, _OVERLAPPING_SIDE = 40, 36
_MOST_DEGREES, _MOST_SHEAR, _MOST_STRETCH = 20, 0.2, 0.2
# Partners come from one block of digits, so images of different blocks are independent.
_DIGITS_IN_A_BLOCK = 20


def _shifted(digits: Split, random: RandomState) -> Split:
    return Split(Rows.of(_placed(digits.images[:], _SHIFTED_SIDE, random)), digits.labels)


def _affine(digits: Split, random: RandomState) -> Split:
    """After affNIST (Tieleman, 2013): turned, sheared, stretched, and placed with no ink lost."""

    def draw(digit: np.ndarray) -> np.ndarray:
        turn = _rotation(random.uniform(-_MOST_DEGREES, _MOST_DEGREES))
        shear = np.array([[1, 0], [random.uniform(-_MOST_SHEAR, _MOST_SHEAR), 1]])
        matrix = np.diag(1 + random.uniform(-_MOST_STRETCH, _MOST_STRETCH, 2)) @ shear @ turn
        ink = (np.argwhere(digit) - _middle(digit)) @ matrix.T
        centre = random.uniform(-ink.min(0), _SHIFTED_SIDE - 1 - ink.max(0))
        return _transformed(digit, matrix, centre, _SHIFTED_SIDE)

    return _redrawn(digits, draw)


def _rotated(digits: Split, random: RandomState) -> Split:
    def draw(digit: np.ndarray) -> np.ndarray:
        return _transformed(digit, _rotation(random.uniform(0, 360)), _middle(digit), len(digit))

    return _redrawn(digits, draw)


def _overlapping(digits: Split, random: RandomState, partners: int) -> Split:
    """After MultiMNIST (Sabour et al., 2017): each digit lies on one of another class."""
    labels, order = np.asarray(digits.labels), random.permutation(len(digits))
    blocks = np.array_split(order, max(len(order) // _DIGITS_IN_A_BLOCK, 1))
    pairs = [_pairs_within(block, labels, partners, random) for block in blocks]
    groups = np.repeat(np.arange(len(blocks)), list(map(len, pairs)))
    firsts, seconds = np.concatenate(pairs).T
    images, others = (
        _placed(digits.images[:][numbers], _OVERLAPPING_SIDE, random)
        for numbers in (firsts, seconds)
    )
    images += np.minimum(others, 255 - images)
    classes = np.eye(10, dtype=bool)
    return Split(Rows.of(images), classes[labels[firsts]] | classes[labels[seconds]], groups)


def _pairs_within(
    block: Int[np.ndarray, " digits"], labels: np.ndarray, partners: int, random: RandomState
) -> Int[np.ndarray, "pairs 2"]:
    firsts = block.repeat(partners)
    is_another_class = labels[firsts, None] != labels[block]
    chosen = np.argmax(is_another_class * random.uniform(1, 2, is_another_class.shape), 1)
    return np.column_stack([firsts, block[chosen]])


def _placed(digits: Digits, side: int, random: RandomState) -> Digits:
    """Each digit's box lies anywhere on a black square, at whole pixels."""
    count, height, width, _ = digits.shape
    images = np.zeros((count, side, side, 1), np.uint8)
    corners = random.randint(0, (side - height + 1, side - width + 1), (count, 2))
    for image, digit, (top, left) in zip(images, digits, corners.tolist(), strict=True):
        image[top : top + height, left : left + width] = digit
    return images


def _redrawn(digits: Split, draw: Callable[[np.ndarray], np.ndarray]) -> Split:
    images = np.stack([draw(digit) for digit in digits.images[:][..., 0]])
    return Split(Rows.of(images[..., None]), digits.labels)


def _transformed(digit: np.ndarray, matrix: Matrix, centre: Pair, side: int) -> np.ndarray:
    """The matrix acts on (row, column) about the digit's middle, which then moves to `centre`."""
    inverse = np.linalg.inv(matrix)
    offset = _middle(digit) - inverse @ centre
    return np.asarray(
        ndimage.affine_transform(
            digit, inverse, offset, (side, side), order=1, mode="grid-constant"
        )
    )


def _rotation(degrees: float) -> Matrix:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def _middle(digit: np.ndarray) -> Pair:
    return (np.array(digit.shape) - 1) / 2


# The task, and what makes each of `_SPLITS`.
RECIPES: Mapping[str, tuple[type[Task], tuple[Maker, ...]]] = {
    "shifted_digits": (OneLabel, (_shifted, _shifted, _shifted)),
    "affine_digits": (OneLabel, (_shifted, _shifted, _affine)),
    "rotated_digits": (OneLabel, (_rotated, _rotated, _rotated)),
    "overlapping_digits": (
        TwoLabels,
        tuple(functools.partial(_overlapping, partners=count) for count in (5, 1, 2)),
    ),
}


def make(name: str, mnist: Dataset) -> Dataset:
    """The same images on every call."""
    task, makers = RECIPES[name]
    train = mnist.splits["train"]
    held = holdout.by_class(np.asarray(train.labels), _VALIDATION_SHARE, fewest=10)
    sources = (*(train.take(np.flatnonzero(x)) for x in (~held, held)), mnist.splits["test"])
    splits = {}
    for seed, (split, maker, digits) in enumerate(zip(_SPLITS, makers, sources, strict=True)):
        splits[split] = _with_groups_apart(maker(digits, RandomState(seed)), seed)
    return Dataset(splits, task(mnist.class_names), name)


def _with_groups_apart(split: Split, number: int) -> Split:
    """Each split counts its groups from 0, and no two splits may have one in common."""
    groups = None if split.groups is None else split.groups * len(_SPLITS) + number
    return Split(split.images, split.labels, groups)

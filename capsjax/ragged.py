"""Images, volumes or masks that each keep their own size, and are read a box at a time."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Int

from capsjax.rows import Convert, LazyArrays, release_pages


@dataclasses.dataclass(frozen=True, eq=False)
class Ragged(LazyArrays):
    """`array` holds an array for each case, and `convert` must treat each position by itself.

    Several cases are read as one array if they have one size, and else as an array of arrays.
    """

    @classmethod
    def listed(cls, arrays: Iterable[np.ndarray], convert: Convert = np.asarray) -> Self:
        each = np.fromiter(arrays, object)
        return cls(each, np.arange(len(each)), convert)

    @classmethod
    def end_to_end(cls, values: np.ndarray, shapes: Sequence[Sequence[int]]) -> Self:
        parts = np.split(values, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return cls.listed(map(np.reshape, parts, shapes))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls.listed((x for part in parts for x in part.array[part.numbers]), parts[0].convert)

    def __getitem__(self, index: slice | np.ndarray) -> np.ndarray:
        return together([self.read(n) for n in np.arange(len(self))[index]])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    @functools.cached_property
    def shapes(self) -> Int[np.ndarray, "count axes"]:
        shapes = [case.shape for case in self.array[self.numbers]]
        return np.array(shapes, int).reshape(len(self), self.array[0].ndim)

    @property
    def usual_shape(self) -> tuple[int, ...]:
        return tuple(map(int, np.median(self.shapes, 0) if len(self) else self.array[0].shape))

    @property
    def common_shape(self) -> tuple[int | None, ...]:
        """For images, whose last axis holds the channels."""
        *sides, channels = self.array[0].shape
        return (*[None] * len(sides), channels)

    @property
    def nbytes(self) -> int:
        return int(self.shapes.prod(1).sum()) * self.dtype.itemsize

    def read(self, number: int, box: Sequence[slice] = ()) -> np.ndarray:
        """One case, or a part of it."""
        case = self.array[self.numbers[number]]
        part = np.array(case[None, *box])
        release_pages(case)
        return self.convert(part)[0]

    def chunks(self) -> Iterator[np.ndarray]:
        return (self.read(number)[None] for number in range(len(self)))

    @functools.cached_property
    def _sample(self) -> np.ndarray:
        return self.convert(self.array[0][None, :1])


def together(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stacked if they have one shape, and else as an array of arrays."""
    is_even = len({array.shape for array in arrays}) == 1
    return np.stack(arrays) if is_even else np.fromiter(arrays, object)

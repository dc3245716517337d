"""Arrays that are read a few at a time, so that their size does not matter."""

import abc
import dataclasses
import functools
import itertools
import math
import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Int

Convert = Callable[[np.ndarray], np.ndarray]

_CHUNK_BYTES = 2**24


@dataclasses.dataclass(frozen=True, eq=False)
class LazyArrays(abc.ABC):
    """Some items of an array, which may be mapped from a file, converted as they are read."""

    array: np.ndarray
    numbers: Int[np.ndarray, " count"]
    convert: Convert = np.asarray

    @classmethod
    @abc.abstractmethod
    def listed(cls, arrays: Iterable[np.ndarray]) -> "LazyArrays": ...

    @classmethod
    @abc.abstractmethod
    def joined(cls, parts: Sequence[Self]) -> "LazyArrays":
        """One after the other, and still read only when they are asked for."""

    @abc.abstractmethod
    def __getitem__(self, index: slice | np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def chunks(self) -> Iterator[np.ndarray]:
        """All items in order, as arrays of a few each."""

    @property
    @abc.abstractmethod
    def usual_shape(self) -> tuple[int, ...]:
        """That of the median item."""

    @property
    @abc.abstractmethod
    def common_shape(self) -> tuple[int | None, ...]:
        """That of every item, with None where each has its own."""

    @property
    @abc.abstractmethod
    def nbytes(self) -> int: ...

    @property
    @abc.abstractmethod
    def _sample(self) -> np.ndarray: ...

    def __len__(self) -> int:
        return len(self.numbers)

    def each(self) -> Iterator[np.ndarray]:
        return itertools.chain.from_iterable(self.chunks())

    @property
    def ndim(self) -> int:
        return self._sample.ndim

    @property
    def dtype(self) -> np.dtype:
        return self._sample.dtype

    def take(self, indices: np.ndarray, axis: int = 0) -> Self:
        """As `numpy.ndarray.take` along the first axis, but nothing is read."""
        return dataclasses.replace(self, numbers=self.numbers.take(indices, axis))

    def map(self, convert: Convert) -> Self:
        return dataclasses.replace(self, convert=lambda rows: convert(self.convert(rows)))


@dataclasses.dataclass(frozen=True, eq=False)
class Rows(LazyArrays):
    """Items of one shape."""

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        return cls(array, np.arange(len(array)))

    @classmethod
    def listed(cls, arrays: Iterable[np.ndarray]) -> Self:
        return cls.of(np.stack(list(arrays)))

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        starts = np.cumsum([0, *map(len, parts)])

        def read(numbers: Int[np.ndarray, " count"]) -> np.ndarray:
            rows = np.empty((len(numbers), *parts[0].shape[1:]), parts[0].dtype)
            for part, start in zip(parts, starts, strict=False):
                if (inside := (numbers >= start) & (numbers < start + len(part))).any():
                    rows[inside] = part[numbers[inside] - start]
            return rows

        return parts[0] if len(parts) == 1 else cls.of(np.arange(starts[-1])).map(read)

    def __getitem__(self, index: slice | np.ndarray) -> np.ndarray:
        return self._read(self.numbers[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole, filled = np.empty(self.shape, dtype or self.dtype), 0
        for chunk in self.chunks():
            whole[filled : filled + len(chunk)] = chunk
            filled += len(chunk)
        return whole

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self._sample.shape[1:])

    @property
    def usual_shape(self) -> tuple[int, ...]:
        return self._sample.shape[1:]

    common_shape = usual_shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def chunks(self) -> Iterator[np.ndarray]:
        length = max(_CHUNK_BYTES // max(self._sample.nbytes, self.array[:1].nbytes, 1), 1)
        return (self[start : start + length] for start in range(0, len(self), length))

    @functools.cached_property
    def _sample(self) -> np.ndarray:
        return self._read(np.arange(min(len(self.array), 1)))

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        rows = self.array[numbers]
        release_pages(self.array)
        return self.convert(rows)


def release_pages(array: np.ndarray) -> None:
    """Those of a file that the array is mapped from, which would count as ours for good."""
    memory: Any = array
    while isinstance(memory.base, np.ndarray):
        memory = memory.base
    can_release = hasattr(mmap, "MADV_DONTNEED") and not memory.flags.writeable
    if can_release and isinstance(memory.base, mmap.mmap):
        memory.base.madvise(mmap.MADV_DONTNEED)

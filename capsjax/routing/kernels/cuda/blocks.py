"""How a layer is cut into blocks of threads. It depends on the sizes alone, and not on the card.

The fields become macros, which the `.cu` files explain.
"""

from typing import NamedTuple, Self

from capsjax.ops.counting import divide_up, round_up
from capsjax.routing.capsules import Sizes

THREADS = 256
_WARP = 32
_SHARED_NUMBERS = 48 * 2**10 // 4  # What every card gives a block, unasked.
_ENOUGH_BLOCKS = 264  # Two for each core of an H100.
_MOST_SUMS = 24 * THREADS  # Of one product, which a block holds in its registers.


class Formed(NamedTuple):
    """For formed.cu."""

    slice: int
    thread_rows: int
    block_rows: int
    block_parents: int
    parts: int
    threads: int
    blocks: int

    @classmethod
    def of(cls, rows: int, sizes: Sizes, pose_rows: int) -> Self | None:
        """None if one parent is too long for a block."""
        entries = sizes.dim // pose_rows
        slices = divide_up(entries, 8)
        if (of_a_parent := pose_rows * slices) > THREADS:
            return None
        # With all of very many parents, a block would read the transforms for only a row or two.
        has_all = sizes.parents * of_a_parent <= THREADS
        parents = sizes.parents if has_all else max(_WARP // of_a_parent, 1)
        columns, thread_rows = parents * of_a_parent, min(rows, 4)
        # Small blocks take turns on a core, so that one computes while another waits.
        wanted = THREADS // 2 if has_all and columns <= _WARP else THREADS
        groups = min(wanted // columns, divide_up(rows, thread_rows))
        block_rows, threads = groups * thread_rows, round_up(groups * columns, _WARP)
        blocks = divide_up(rows, block_rows) * divide_up(sizes.parents, parents)
        # Each part writes sums as large as one child's votes, so it should have many children.
        parts = min(divide_up(_ENOUGH_BLOCKS, blocks), sizes.children // 24)
        parts = _without_empty_ones(parts, sizes.children)
        width = divide_up(entries, slices)
        return cls(width, thread_rows, block_rows, parents, parts, threads, blocks * parts)


class FormedBackward(NamedTuple):
    """For formed_backward.cu."""

    few: int
    line_parts: int
    column_parts: int
    blocks: int
    square: int = _WARP
    threads: int = THREADS // 2  # With fewer, patches are larger, and a product needs fewer reads.

    @classmethod
    def of(cls, rows: int, sizes: Sizes, pose_rows: int) -> Self | None:
        """None if a child is too long for a block."""
        inner, side = sizes.child_dim // pose_rows, _WARP
        numbers = _tile(side, inner) + _tile(inner, side) + _tile(side, side)
        if not (few := min(_SHARED_NUMBERS // numbers, 4, sizes.children)):
            return None
        spans, parts = [rows * pose_rows, sizes.parents * sizes.dim // pose_rows], [1, 1]
        groups = divide_up(sizes.children, few)
        while groups * parts[0] * parts[1] < _ENOUGH_BLOCKS:
            longer = int(spans[1] / parts[1] > spans[0] / parts[0])
            # Each part writes a whole gradient, which must stay small beside its votes.
            if spans[longer] / (parts[longer] + 1) < max(16 * inner, side):
                break
            parts[longer] += 1
        squares = (divide_up(span, side) for span in spans)
        line_parts, column_parts = map(_without_empty_ones, parts, squares)
        return cls(few, line_parts, column_parts, groups * line_parts * column_parts)


class VoteFree(NamedTuple):
    """For vote_free.cu."""

    block_rows: int
    step: int

    @classmethod
    def of(cls, rows: int, sizes: Sizes) -> Self | None:
        """The largest tiles that fit, if any do. A block reads all transforms for its few rows."""
        most_rows = min(max(divide_up(rows, _ENOUGH_BLOCKS), 4), rows, 32)
        steps = [n for n in range(1, min(sizes.child_dim, 16) + 1) if sizes.child_dim % n == 0]
        options = [cls(count, step) for count in range(1, most_rows + 1) for step in steps]
        fitting = [x for x in options if x._fits(sizes)]
        # Between two waits, a block reads for `block_rows + step` and computes for their product.
        return max(fitting, key=lambda x: x.block_rows * x.step / sum(x), default=None)

    def blocks(self, rows: int) -> int:
        return divide_up(rows, self.block_rows)

    def parts(self, rows: int, steps: int) -> int:
        """Of the rows, for the gradient of the transforms."""
        return min(divide_up(_ENOUGH_BLOCKS, steps), self.blocks(rows))

    def _fits(self, sizes: Sizes) -> bool:
        (rows, step), (i, _, j, e) = self, sizes
        tiles = [(rows * i, step), (step * j, e), (rows * j, e), (rows * i, j), (rows * j, step)]
        has_room = sum(_tile(*sides) for sides in tiles) <= _SHARED_NUMBERS
        return has_room and max(a * b for a, b in tiles) <= _MOST_SUMS


def _tile(rows: int, columns: int) -> int:
    """The numbers that it takes in shared memory, as block.h pads it."""
    return rows * (columns | 1)


def _without_empty_ones(parts: int, count: int) -> int:
    """How many it takes to hold `count` things, if each is as large as one of so many `parts`."""
    return divide_up(count, divide_up(count, max(parts, 1)))

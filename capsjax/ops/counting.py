"""Arithmetic on sizes."""


def divide_up(count: int, size: int) -> int:
    """How many parts of this size it takes to hold `count` things."""
    return (count + size - 1) // size


def round_up(count: int, multiple: int) -> int:
    """The smallest multiple that is at least `count`."""
    return divide_up(count, multiple) * multiple

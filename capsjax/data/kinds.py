"""What a case is, by its number of axes."""

from typing import NamedTuple


class Kind(NamedTuple):
    """Such as images.

    Attributes:
        sides: the names of the axes.
        cases: what a count of them is called.
        recipe: the config that trains them, if that does not follow from the task.
        spares_more: a small set of them gives more than the usual share to validation.
    """

    plural: str
    sides: tuple[str, ...]
    cases: str = "images"
    recipe: str = ""
    spares_more: bool = True


KINDS = {
    1: Kind("signals", ("length",), "signals", "signal_caps", spares_more=False),
    2: Kind("images", ("height", "width")),
    3: Kind("volumes", ("depth", "height", "width")),
}

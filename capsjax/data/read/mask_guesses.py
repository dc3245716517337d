"""What a mask's values mean where nobody has said. Each guess is printed, or else refused."""

import statistics
from collections.abc import Sequence

from capsjax.data.formats.masks import LARGEST_CLASS_NUMBER, WHITE, listed, text_of
from capsjax.data.read.mask_survey import Survey, Tallies
from capsjax.data.reading import choices, flags
from capsjax.tasks.overlap import OUTSIDE

_MOST_STRAY_PIXELS = 3  # In a mask.
_MANY_OBJECTS, _MOST_SIZE_OVER_THE_MEDIAN, _FEWEST_COUNTS_OF_OBJECTS = 24, 4, 5


def white_is_void(survey: Survey) -> bool:
    """255 is the usual mark of what is unlabelled, in masks that also hold small class numbers."""
    numbers = survey.pixels.keys() - {0, WHITE}
    if max(numbers, default=WHITE) > LARGEST_CLASS_NUMBER:
        return False
    white = survey.masks_with(lambda values: WHITE in values)
    numbered = survey.masks_with(lambda values: values & numbers)
    both = survey.masks_with(lambda values: WHITE in values and values & numbers)
    are_strays = sum(survey.pixels[x] for x in numbers) <= _MOST_STRAY_PIXELS * numbered
    return (2 * both >= white > 0 or both == numbered > 2) and not are_strays


def are_one_structure(
    survey: Survey, pixels: Tallies, doubts_white: bool
) -> tuple[bool, list[str]]:
    """Whether all values above zero mark the same thing, and a note if that is a guess."""
    require_a_zero(pixels)
    _require_a_dark_background(survey, pixels)
    if len(marked := sorted(pixels.keys() - {0})) < 2:
        return True, []
    apart = "--classes=all keeps them apart."
    if marked == [1, WHITE] and not survey.masks_with(lambda values: values >= {1, WHITE}):
        return True, [
            f"No mask has both 1 and {WHITE}, so they are taken to mean the same. {apart}"
        ]
    if survey.axes == 2 and _number_objects(survey, pixels, marked):
        return True, [f"The values are taken to number objects of one kind. {apart}"]
    is_numbered = marked[0] == 1 or marked[-2] <= LARGEST_CLASS_NUMBER
    if doubts_white and WHITE in marked and is_numbered:
        readings = {
            flags(foreground="all", void="none"): "all of them mark one structure",
            flags(void=str(WHITE)): f"{WHITE} marks what is unlabelled",
            flags(void="none"): "each is a structure",
        }
        raise choices(
            f"The masks hold {listed(marked)}, and {WHITE} has no evident meaning.", readings
        )
    return False, []


def require_a_zero(pixels: Tallies) -> None:
    if len(pixels) > 1 and 0 not in pixels:
        readings = {
            flags(foreground=text_of(value)): f"{count / pixels.total():.1%} of the pixels"
            for value, count in sorted(pixels.most_common(12))
        }
        raise choices(
            f"No mask has a zero for its background. Their values are {listed(sorted(pixels))}. "
            "--foreground merges some into one structure, and --classes keeps some apart.",
            readings,
        )


def _require_a_dark_background(survey: Survey, pixels: Tallies) -> None:
    """A background fills most of a mask and most of its border."""
    if len(pixels) < 2:
        return
    brightest = WHITE if WHITE in pixels else max(pixels)
    share, border = pixels[brightest] / pixels.total(), survey.at_the_border
    if brightest and share > 0.5 and border[brightest] > 0.75 * border.total():
        others = ",".join(text_of(x) for x in sorted(pixels) if x != brightest)
        flag, other_way = (
            ("foreground", text_of(brightest)) if len(pixels) == 2 else ("classes", "all")
        )
        readings = {
            flags(**{flag: others}): f"the background is {text_of(brightest)}",
            flags(**{flag: other_way}): "the background is 0",
        }
        cause = f"{text_of(brightest)} fills {share:.0%} of the masks, as a background would."
        raise choices(cause, readings)


def _number_objects(survey: Survey, pixels: Tallies, marked: Sequence[int]) -> bool:
    """Each mask counts from 1, and either far with objects of like size, or each to its own end."""
    sets = [values & pixels.keys() for values in survey.sets]
    if any(values and max(values) != len(values) for values in sets):
        return False
    sizes = [pixels[x] for x in marked]
    are_alike = max(sizes) <= _MOST_SIZE_OVER_THE_MEDIAN * statistics.median(sizes)
    ends = set(map(len, sets)) - {0}
    is_many = len(marked) >= OUTSIDE or (len(marked) >= _MANY_OBJECTS and are_alike)
    return is_many or len(ends) >= _FEWEST_COUNTS_OF_OBJECTS

"""From a segmenter's scores to whole masks, and to their measures."""

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from capsjax.cases import Cases
from capsjax.data.dataset import Split
from capsjax.data.preprocessing import Preprocessing
from capsjax.inference.sliding import Score, Slab, slabs_of
from capsjax.tasks import overlap
from capsjax.tasks.case_tally import Case, CaseTally
from capsjax.tasks.kinds.structures import TASK


def mask_of(slabs: Iterable[Slab]) -> overlap.Mask:
    return np.concatenate([TASK.decide(slab) for slab in slabs])


def tally_of_cases(
    parts: Iterable[tuple[Score, Split]],
    preprocessing: Preprocessing,
    class_names: Sequence[str],
    only_dice: bool = False,
) -> CaseTally:
    """Each part is scored by its own model, as the folds are. Parts share no group."""
    classes, cases = len(class_names), list[Case]()
    ranking, unmeasured = overlap.Ranking(classes), np.full(classes - 1, np.nan)
    for score, split in parts:
        groups, spacings = split.clusters + len(cases), split.pixel_sizes
        each = slabs_of(score, preprocessing, cast(Cases, split.images), spacings)
        for number, slabs in enumerate(each):
            true = cast(Cases, split.labels).read(number)
            if only_dice:
                said, distances = mask_of(slabs), (unmeasured, unmeasured)
            else:
                said = mask_of(ranking.of_slabs(slabs, true))
                distances = overlap.hausdorff(said, true, classes, spacings[number])
            name, counts = split.name_of(number, split.role), overlap.counts_of(said, true, classes)
            is_copy = split.copies is not None and bool(split.copies[number])
            cases.append(Case(name, int(groups[number]), is_copy, counts, *distances))
    return CaseTally(cases, class_names[1:], ranking.areas)

"""From a segmenter's scores to whole masks, and to their measures."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from capsjax import devices
from capsjax.cases import Cases
from capsjax.data.dataset import Split
from capsjax.data.preprocessing import Preprocessing
from capsjax.inference.sliding import Score, Slab, Sums, on_all, slabs_of
from capsjax.tasks import overlap
from capsjax.tasks.case_tally import Case, CaseTally
from capsjax.tasks.kinds.structures import TASK, VOID


class _Measures(NamedTuple):
    """Of one slab. Dice needs only the first."""

    confusion: Int[Array, "classes classes"]
    said: UInt8[Array, "*room"] | None = None
    histograms: Int[Array, "structures 2 levels"] | None = None


def scores_of(slabs: Iterable[tuple[Slab, Sums]]) -> Float[np.ndarray, "*sides classes"]:
    """Those of one case, all held at once."""
    each = (slab.taken_from(np.moveaxis(np.asarray(sums), 0, -1)) for slab, sums in slabs)
    return np.concatenate(list(each))


def mask_of(slabs: Iterable[tuple[Slab, Sums]]) -> overlap.Mask:
    """The class numbers of one case."""
    started = ((slab, on_all(_decide)(sums)) for slab, sums in slabs)
    each = (slab.taken_from(np.asarray(said)) for slab, said in devices.one_behind(started))
    return np.concatenate(list(each))


def tally_of_cases(
    parts: Iterable[tuple[Score, Split]],
    preprocessing: Preprocessing,
    class_names: Sequence[str],
    only_dice: bool = False,
) -> CaseTally:
    """Each part is scored by its own model, as the folds are. Parts share no group."""
    classes, cases = len(class_names), list[Case]()
    ranking, unmeasured = overlap.Ranking(classes), np.full(classes - 1, np.nan)
    measure = on_all(_for_dice if only_dice else _for_all_measures)
    for score, split in parts:
        groups, spacings = split.clusters + len(cases), split.pixel_sizes
        masks = cast(Cases, split.labels)
        slabs = slabs_of(score, preprocessing, cast(Cases, split.images), spacings)
        # The true mask is void wherever the sums hold something other than the slab.
        started = ((slab, measure(sums, slab.read(masks, VOID))) for slab, sums in slabs)
        for number, each in itertools.groupby(devices.one_behind(started), lambda x: x[0].case):
            confusion, said = np.zeros((classes, classes), int), []
            for slab, measures in each:
                confusion += np.asarray(measures.confusion)
                if not only_dice:
                    said.append(slab.taken_from(np.asarray(measures.said)))
                    ranking.add(np.asarray(measures.histograms))
            distances = (unmeasured, unmeasured)
            if not only_dice:
                mask, true = np.concatenate(said), masks.read(number)
                distances = overlap.hausdorff(mask, true, classes, spacings[number])
            name, counts = split.name_of(number, split.role), overlap.counts_of(confusion)
            is_copy = split.copies is not None and bool(split.copies[number])
            cases.append(Case(name, int(groups[number]), is_copy, counts, *distances))
    return CaseTally(cases, class_names[1:], ranking.areas)


def _decide(sums: Sums) -> UInt8[Array, "*room"]:
    return jnp.asarray(TASK.decide(jnp.moveaxis(sums, 0, -1)))


def _for_dice(sums: Sums, true: UInt8[Array, "*room"]) -> _Measures:
    return _Measures(overlap.confusion_of(_decide(sums), true, len(sums)))


def _for_all_measures(sums: Sums, true: UInt8[Array, "*room"]) -> _Measures:
    said = _decide(sums)
    confusion = overlap.confusion_of(said, true, len(sums))
    return _Measures(confusion, said, overlap.histograms_of(sums, true))

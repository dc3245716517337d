"""Choosing the images to hold out. The choice is the same in every run."""

import numpy as np
from jaxtyping import Bool, Int, Shaped

from capsjax.data.links import linked


def choose(
    strata: Int[np.ndarray, " count"],
    groups: Shaped[np.ndarray, " count"] | None,
    families: Int[np.ndarray, " count"] | None,
    fraction: float,
    fewest: int,
) -> Bool[np.ndarray, " count"]:
    """Groups stay whole. So do families of copies, unless that leaves too little to hold out."""
    plain = (
        by_class(strata, fraction, fewest) if groups is None else by_group(strata, groups, fraction)
    )
    if families is None or len(np.unique(families)) == len(families):
        return plain
    _, firsts, families = np.unique(families, return_index=True, return_inverse=True)
    if groups is None:
        held = by_class(strata[firsts], fraction, fewest)[families]
        # One picture that is there very often must not make up the whole of a test set.
        held &= np.bincount(families)[families] <= max(plain.sum() / 2, 4)
    else:
        held = by_group(strata, linked(groups, families), fraction)
    covers = 2 * len(set(strata[held])) > len(set(strata[plain]))
    return held if covers and set(strata[~held]) == set(strata) else plain


def by_class(
    strata: Int[np.ndarray, " count"], fraction: float, fewest: int
) -> Bool[np.ndarray, " count"]:
    """This fraction of each class that has at least the `fewest` cases."""
    order = shuffled(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    held = np.zeros(len(order), bool)
    for members in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        if fraction and len(members) >= fewest:
            held[members[: np.clip(round(fraction * len(members)), 1, len(members) - 1)]] = True
    return held


def by_group(
    strata: Int[np.ndarray, " count"], groups: Shaped[np.ndarray, " count"], fraction: float
) -> Bool[np.ndarray, " count"]:
    """Whole groups, as near to this fraction of each class as they allow. No class is emptied."""
    groups, strata = (np.unique(x, return_inverse=True)[1] for x in (groups, strata))
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    totals = np.bincount(strata)
    taken, held = np.zeros_like(totals), np.zeros(len(groups), bool)
    for group in shuffled(len(members)) if fraction else ():
        classes, counts = np.unique(strata[members[group]], return_counts=True)
        before = taken[classes] / totals[classes]
        after = (taken[classes] + counts) / totals[classes]
        nearer = np.square(after - fraction).sum() < np.square(before - fraction).sum()
        first_of_its_class = not before.any() and (after <= 0.5).all()
        if (nearer or first_of_its_class) and (after < 1).all():
            taken[classes] += counts
            held[members[group]] = True
    return held


def shuffled(count: int) -> Int[np.ndarray, " count"]:
    # Unlike the newer generators, this one is promised never to change its stream.
    return np.random.RandomState(0).permutation(count)

"""Which cases belong together, through their groups or as copies."""

import numpy as np
from jaxtyping import Int, Shaped
from scipy import sparse


def joined(
    count: int, ones: Int[np.ndarray, " links"], others: Int[np.ndarray, " links"]
) -> Int[np.ndarray, " count"]:
    """The same number for all things that these links connect."""
    graph = sparse.coo_array((np.ones(len(ones), bool), (ones, others)), (count, count))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])


def linked(
    groups: Shaped[np.ndarray, " count"], families: Int[np.ndarray, " count"]
) -> Int[np.ndarray, " count"]:
    """A number for each image. Groups that hold copies of one image get the same."""
    _, firsts, families = np.unique(families, return_index=True, return_inverse=True)
    groups = np.unique(groups, return_inverse=True)[1]
    return joined(groups.max() + 1, groups, groups[firsts][families])[groups]

"""Routing by agreement."""

from capsjax.ops.squash import length, squash
from capsjax.routing.capsules import Capsules, Couplings, Poses
from capsjax.routing.rules.uniform import uniform
from capsjax.routing.votes import Tile, Votes


def dynamic(votes: Votes, iterations: int) -> Capsules:
    """Dynamic routing (Sabour et al., 2017). The logits b start at zero, and each pass does

    c[i] = softmax(b[i]);  v[j] = squash(Σ_i c[i,j] · vote[i,j]);  b[i,j] += ⟨vote[i,j], v[j]⟩
    """

    def couple(tile: Tile, history: Poses) -> Couplings:
        return tile.softmax(tile.agreement(history))

    parents = uniform(votes)
    history = parents.poses
    for _ in range(iterations - 1):
        poses = squash(votes.weighted_sum(couple, history))
        parents = Capsules(poses, length(poses), votes.couplings(couple, history))
        history += poses  # Logits are linear in the poses, so this sum stands in for them.
    return parents


def dynamic3d(votes: Votes, iterations: int) -> Capsules:
    """DeepCaps' routing (Rajasegaran et al., 2019): the softmax also runs over positions."""
    return dynamic(votes.across_positions(), iterations)

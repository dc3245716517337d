"""Routing by agreement."""

from capsjax.ops.squash import length, squash
from capsjax.routing.capsules import Capsules
from capsjax.routing.rules.uniform import uniform
from capsjax.routing.votes import Votes


def dynamic(votes: Votes, iterations: int) -> Capsules:
    """Dynamic routing (Sabour et al., 2017). The logits b start at zero, and each pass does

    c[i] = softmax(b[i]);  v[j] = squash(Σ_i c[i,j] · vote[i,j]);  b[i,j] += ⟨vote[i,j], v[j]⟩
    """
    parents = uniform(votes)
    history = parents.poses
    for _ in range(iterations - 1):
        sums, couplings = votes.agreeing_sum(history)
        poses = squash(sums)
        parents = Capsules(poses, length(poses), couplings)
        history += poses  # Logits are linear in the poses, so this sum stands in for them.
    return parents


def dynamic3d(votes: Votes, iterations: int) -> Capsules:
    """DeepCaps' routing (Rajasegaran et al., 2019): the softmax also runs over positions."""
    return dynamic(votes.across_positions(), iterations)

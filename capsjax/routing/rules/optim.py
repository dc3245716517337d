"""Routing as optimisation."""

from capsjax.errors import InputError
from capsjax.ops.squash import length, normalize
from capsjax.routing.capsules import Capsules
from capsjax.routing.votes import Votes


def optim(votes: Votes, iterations: int, *, alpha: float = 1.0) -> Capsules:
    """OptimCaps (after Wang and Liu, 2018). The couplings start equal, and each pass does

        z[j] = Σ_i c[i,j] · vote[i,j];  c[i] = softmax(⟨vote[i,j], z[j] / ‖z[j]‖⟩ / alpha)

    The poses are z[j] / (1 + max_k ‖z[k]‖). A smaller `alpha` makes sharper couplings.
    """
    if alpha <= 0:
        raise InputError(f"alpha must be positive, not {alpha}.")

    sums, couplings = votes.uniform_sum(), votes.uniform_couplings()
    for _ in range(iterations - 1):
        sums, couplings = votes.agreeing_sum(normalize(sums) / alpha)
    poses = sums / (1 + length(sums).max(-1)[..., None, None])
    return Capsules(poses, length(poses), couplings)

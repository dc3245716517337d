"""The baseline that does not route."""

from capsjax.ops.squash import length, squash
from capsjax.routing.capsules import Capsules
from capsjax.routing.votes import Votes


def uniform(votes: Votes, iterations: int = 1) -> Capsules:
    """Equal couplings (Paik et al., 2019). Further passes would change nothing."""
    poses = squash(votes.uniform_sum())
    return Capsules(poses, length(poses), votes.uniform_couplings())

"""The rules on plain arrays of votes."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax import route

import oracle
from helpers import all_finite, assert_close, normal, with_gradients

every_rule = pytest.mark.parametrize("rule", capsjax.list_rules())


@pytest.mark.parametrize(
    ("iterations", "lengths"),
    [(1, [0.692308, 0.2]), (2, [0.791888, 0.179713]), (3, [0.848650, 0.116742])],
)
def test_dynamic_routing_by_hand(iterations, lengths):
    votes = [[[1, 0], [0, 1]], [[1, 0], [0, -1]], [[1, 0], [0, 1]]]
    assert_close(route(votes, "dynamic", iterations).activations, lengths)


@every_rule
@pytest.mark.parametrize(
    ("iterations", "options"),
    [(1, {}), (3, {}), (2, {"leaky": True}), (4, {"stop_gradients": True})],
)
def test_values_and_gradients_follow_the_equations(rule, iterations, options):
    def ours(votes):
        parents = route(votes, rule, iterations, **options)
        return parents.poses, parents.couplings

    def plain(votes):
        poses, couplings = oracle.RULES[rule](votes[:, None], iterations, **options)
        return poses[:, 0], couplings[:, 0]

    votes = normal(0, 2, 7, 3, 5)
    assert_close(with_gradients(ours, votes), with_gradients(plain, votes))


@every_rule
@pytest.mark.parametrize("scale", [0, 1e-12, 1e3])
def test_extreme_votes_give_finite_gradients(rule, scale):
    votes = normal(0, 6, 3, 4, scale=scale)
    parents, gradients = with_gradients(lambda votes: route(votes, rule), votes)
    assert all_finite((parents, gradients))
    assert parents.poses.any() == bool(scale)


@every_rule
def test_leading_axes_are_routed_apart(rule):
    votes = normal(0, 2, 3, 6, 4, 5)
    together = route(votes, rule)
    assert_close(jax.tree.map(lambda x: x[1, 2], together), route(votes[1, 2], rule))
    assert_close(together.couplings.sum(-1), np.ones((2, 3, 6)))


@pytest.mark.parametrize("rule", sorted(set(capsjax.list_rules()) - {"random"}))
def test_order_and_orientation_do_not_matter(rule):
    votes, rotation = normal(0, 6, 4, 5), np.linalg.qr(normal(1, 5, 5))[0]
    moved = route(votes[::-1, ::-1] @ rotation, rule)
    assert_close(moved.poses, route(votes, rule).poses[::-1] @ rotation)


@pytest.mark.parametrize("seed", range(3))
def test_the_objective_of_optim_never_rises(seed):
    votes, alpha, objectives = normal(seed, 12, 4, 3), 0.5, []
    for iterations in range(1, 7):
        poses, lengths, c = route(votes, "optim", iterations, alpha=alpha)
        agreement = np.einsum("ije,je->ij", votes, poses / lengths[:, None])
        objectives.append((c * (alpha * np.log(c) - agreement)).sum())
    assert (np.diff(objectives) < 1e-5).all()
    assert objectives[-1] < objectives[0] - 1


def test_random_couplings_follow_the_key():
    def couplings(seed):
        return route(normal(0, 6, 4, 5), "random", key=jax.random.key(seed)).couplings

    assert (couplings(1) == couplings(1)).all()
    assert (couplings(1) != couplings(2)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rule": "dinamic"}, "Choose from: dynamic"),
        ({"iterations": 0}, "iterations must be"),
        ({"rule": "optim", "alpha": 0}, "alpha must be positive"),
        ({"votes": np.ones((3, 2))}, r"children, parents, dim"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(capsjax.InputError, match=message):
        route(**{"votes": jnp.ones((3, 2, 4))} | arguments)


@pytest.mark.skipif("CAPSJAX_REFERENCE" not in os.environ, reason="CAPSJAX_REFERENCE is not set")
class TestIndependentImplementations:
    """Compares with a file of what other people's PyTorch code returns."""

    @pytest.fixture
    def reference(self):
        with jax.enable_x64(True), np.load(os.environ["CAPSJAX_REFERENCE"]) as file:
            yield file

    @pytest.mark.parametrize("rule", ["dynamic", "dynamic3d"])
    @pytest.mark.parametrize("iterations", [1, 2, 3, 5])
    def test_dynamic(self, reference, rule, iterations):
        poses = route(reference["votes"], rule, iterations).poses
        assert_close(poses, reference[f"dynamic_r{iterations}"], 1e-7)

    def test_uniform(self, reference):
        assert_close(route(reference["votes"], "uniform").poses, reference["dynamic_r1"], 1e-7)

    def test_gradients_of_the_vote_free_layer(self, reference):
        def projection(u, w):
            variables = {"params": {"transforms": w.transpose(1, 3, 2, 0)}}
            poses = capsjax.DenseCaps(3, 5).apply(variables, u).poses
            return (poses * reference["cotangent"]).sum()

        with capsjax.use_forms(routing="vote_free", tile_size=48):
            gradients = jax.grad(projection, (0, 1))(reference["u"], reference["w"])
        expected = reference["dynamic_r3_grad_u"], reference["dynamic_r3_grad_w"]
        assert_close(gradients, expected, 1e-7)

    def test_optim(self, reference):
        parents, sums = route(reference["votes"], "optim"), reference["optim_r3_sum"]
        longest = np.linalg.norm(sums, axis=-1).max(-1)[:, None, None]
        assert_close(parents.couplings, reference["optim_r3_couplings"], 1e-7)
        assert_close(parents.poses, sums / (1 + longest), 1e-7)

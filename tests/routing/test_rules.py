"""The rules on plain arrays of votes."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax.routing.capsules import Children
from capsjax.routing.registry import route
from capsjax.routing.rules import em
from capsjax.routing.stored import StoredVotes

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
    ("iterations", "options"), [(1, {}), (3, {}), (2, {"leaky": True, "stop_gradients": True})]
)
def test_values_and_gradients_follow_the_equations(rule, iterations, options):
    options = {"group": {}, "self_routing": options and {"leaky": True}}.get(rule, options)

    def ours(votes, activations):
        return tuple(route(votes, rule, iterations, activations=activations, **options))

    def plain(votes, activations):
        layer = oracle.Layer(votes[:, None], activations[:, None], None, iterations, **options)
        return tuple(x[:, 0] for x in oracle.RULES[rule](layer))

    arguments = normal(0, 2, 17, 3, 5, scale=0.5), jax.nn.sigmoid(normal(1, 2, 17))
    assert_close(with_gradients(ours, *arguments), with_gradients(plain, *arguments), 1e-4)


@pytest.mark.slow
@every_rule
def test_extreme_votes_give_finite_gradients(rule):
    votes = normal(0, 1, 6, 3, 4) * np.float32([0, 1e-12, 1e3])[:, None, None, None]
    parents, gradients = with_gradients(lambda votes: route(votes, rule), votes)
    assert all_finite((parents, gradients))
    assert parents.poses.any((1, 2)).tolist() == [False, True, True]


@pytest.mark.slow
@every_rule
def test_leading_axes_and_the_order_of_children_do_not_matter(rule):
    votes, compiled = normal(0, 2, 3, 6, 4, 5), jax.jit(lambda votes: route(votes, rule))
    together = compiled(votes)
    assert_close(jax.tree.map(lambda x: x[1, 2], together), compiled(votes[1, 2]), 1e-4)
    if rule != "random":
        assert_close(compiled(votes[:, :, ::-1, ::-1]).poses, together.poses[:, :, ::-1], 1e-4)
    if rule != "group":
        assert_close(together.couplings.sum(-1), np.ones((2, 3, 6)))


@pytest.mark.parametrize("rule", sorted(set(capsjax.list_rules()) - {"em", "inverted", "vb"}))
def test_poses_turn_with_the_votes(rule):
    votes, rotation = normal(0, 6, 4, 5), np.linalg.qr(normal(1, 5, 5))[0]
    poses, activations, _ = jax.jit(lambda x: route(x, rule))(np.stack([votes, votes @ rotation]))
    assert_close((poses[0] @ rotation, activations[0]), (poses[1], activations[1]))


@pytest.mark.slow
@pytest.mark.parametrize("iterations", [1, 2, 3, 10])
@pytest.mark.parametrize("children", [1, 5])
def test_em_stays_finite_and_equal_votes_give_their_pose(iterations, children):
    votes = normal(0, children, 3, 4)
    votes = np.stack([votes[:1].repeat(children, 0), votes, 1000 * votes])
    activations = np.float32([[1], [0], [1]]).repeat(children, 1)
    parents, gradients = with_gradients(
        lambda votes, a: route(votes, "em", iterations, activations=a), votes, activations
    )
    assert all_finite((parents, gradients))
    assert_close(parents.poses[0], votes[0, 0])


def test_em_statistics_by_hand():
    children = Children(jnp.zeros((2, 0)), jnp.array([0.75, 0.25]))
    votes = StoredVotes(jnp.array([[[0.0], [4.0]]]), children=children)
    moments, _ = votes.moments(jnp.full((1, 1), 2.0), None)
    assert_close([x.item() for x in moments], [1, -1, 4])
    parent = em.em(votes, 1)  # The mean is 1, and the variance 3.
    activation = jax.nn.sigmoid(-0.05 * np.log(3 + em.VARIANCE_FLOOR) / 4)
    assert_close([parent.poses.item(), parent.activations.item()], [1, activation])


def test_self_routing_shares_out_all_activation_and_inverted_poses_are_normalised():
    votes = normal(0, 6, 4, 5)
    assert_close(route(votes, "self_routing", router_bias=normal(1, 6, 4)).activations.sum(), 1)
    poses = route(votes, "inverted").poses
    assert_close([poses.mean(-1), poses.var(-1)], [[0] * 4, [1] * 4], 1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_objective_of_optim_never_rises(seed):
    votes, alpha, objectives = normal(seed, 12, 4, 3), 0.5, []
    for iterations in range(1, 7):
        poses, lengths, c = route(votes, "optim", iterations, alpha=alpha)
        agreement = np.einsum("ije,je->ij", votes, poses / lengths[:, None])
        objectives.append((c * (alpha * np.log(c) - agreement)).sum())
    assert (np.diff(objectives) < 1e-5).all()
    assert objectives[-1] < objectives[0] - 1


@pytest.mark.parametrize("children", [10, 100, 1000])
def test_more_children_flatten_the_couplings_of_dynamic_but_not_of_sharp(children):
    """All children agree on one parent, whose sum has the length 3, and a length of 0.9."""
    votes = np.zeros((children, 10, 2), np.float32)
    votes[:, 0, 0] = 3 * 10 / children

    def logit(rule):
        couplings = route(votes, rule, iterations=2).couplings
        return np.log(couplings[0, 0] / couplings[0, 1])

    assert_close([logit("dynamic"), logit("sharp")], [3 * 0.9 * 10 / children, 3], 1e-4)


@pytest.mark.usefixtures("own_registries")
@pytest.mark.parametrize("name", capsjax.list_rules())
def test_a_built_in_rule_cannot_be_replaced(name):
    with pytest.raises(capsjax.InputError, match="built-in"):
        capsjax.register_rule(name, lambda votes, iterations: "mine")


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
        ({"rule": "group", "leaky": True}, "it has no softmax"),
        ({"rule": "self_routing", "stop_gradients": True}, "untrained"),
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

    def test_self_attention(self, reference):
        assert_close(
            route(reference["votes"], "self_attention").poses, reference["self_attention"], 1e-7
        )

    @pytest.mark.parametrize("iterations", [1, 2, 3])
    def test_inverted(self, reference, iterations):
        poses = route(reference["votes"], "inverted", iterations).poses
        assert_close(poses, reference[f"inverted_r{iterations}"], 1e-7)

    def test_self_routing(self, reference):
        children = {"activations": reference["a"], "poses": reference["u"]}
        parents = route(reference["votes"], "self_routing", router=reference["w_route"], **children)
        expected = reference["self_routing_poses"], reference["self_routing_activations"]
        assert_close(parents[:2], expected, 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("rule", capsjax.list_rules())
def test_large_votes_in_float16_give_finite_values_and_gradients(rule):
    def total(votes):
        parents = capsjax.route(votes, rule)
        return parents.activations.sum() + parents.poses.mean()

    votes = (1000 * normal(0, 2, 200, 3, 2) + 500).astype(np.float16)
    value, gradient = jax.jit(jax.value_and_grad(total))(votes)
    assert all_finite((value, gradient))
    assert_close(value, jax.jit(total)(votes.astype(np.float32)))

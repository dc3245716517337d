"""What a user's rule may do with public names alone."""

import ast
import inspect
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import capsjax
from capsjax.ops.native.substitution import PRIMITIVE_NAME
from capsjax.routing.rules import vb

from helpers import assert_close, normal

pytestmark = pytest.mark.usefixtures("own_registries")

CHILDREN = normal(0, 2, 6, 4)


def test_a_copy_of_vb_needs_only_public_names_and_runs_on_the_kernels():
    imports = [
        x for x in ast.walk(ast.parse(inspect.getsource(vb))) if isinstance(x, ast.ImportFrom)
    ]
    [ours] = (x for x in imports if x.module.startswith("capsjax"))
    assert ours.module == "capsjax" and {x.name for x in ours.names} <= set(capsjax.__all__)
    copy = runpy.run_path(vb.__file__)
    capsjax.register_rule("copy", copy["vb"], learned=copy["learned"], kernels="moments")
    layer = capsjax.DenseCaps(3, 4, "copy")
    with capsjax.use_forms(routing="fused"):
        variables = jax.eval_shape(layer.init, jax.random.key(0), CHILDREN)
        assert PRIMITIVE_NAME in str(jax.make_jaxpr(layer.apply)(variables, CHILDREN))


@pytest.mark.parametrize("count", [0, 1, 8])
def test_the_sums_of_digammas(count):
    x = np.geomspace(1, 500, 20)
    expected = special.digamma(x[:, None] + np.arange(count)).sum(1)
    assert_close(vb._digammas(jnp.asarray(x), count), expected, 5e-5)


def shifted(votes, iterations, *, shift):
    poses = capsjax.squash(votes.uniform_sum() + shift)
    return capsjax.Capsules(poses, capsjax.length(poses), votes.uniform_couplings())


def test_first_weights_may_follow_from_a_key():
    def learned(sizes, key):
        return {"shift": jax.random.normal(key, (sizes.parents, sizes.dim))}

    capsjax.register_rule("shifted", shifted, learned=learned)
    layer = capsjax.DenseCaps(3, 4, "shifted")
    (parents, first), (_, again), (_, other) = (
        layer.init_with_output(jax.random.key(seed), CHILDREN) for seed in (0, 0, 1)
    )
    assert_close(first, again)
    assert (first["params"]["shift"] != other["params"]["shift"]).all()
    assert_close(layer.apply(first, CHILDREN), parents)


def test_a_second_argument_with_a_default_gets_no_key():
    capsjax.register_rule("shifted", shifted, learned=lambda sizes, x=2.0: {"shift": x})
    assert (
        capsjax.DenseCaps(3, 4, "shifted").init(jax.random.key(0), CHILDREN)["params"]["shift"] == 2
    )


def test_mistakes_are_named():
    def greedy(votes, iterations):
        return shifted(votes, 1, shift=sum(votes.total() for _ in range(9)))

    with pytest.raises(capsjax.InputError, match="agreeing_sum, moments"):
        capsjax.register_rule("mine", greedy, kernels=True)
    with pytest.raises(capsjax.InputError, match="learned"):
        capsjax.register_rule("mine", greedy, learnt=None)
    capsjax.register_rule("mine", greedy, kernels="agreeing_sum")
    with capsjax.use_forms(routing="fused"), pytest.raises(capsjax.InputError, match="one sum"):
        capsjax.DenseCaps(3, 4, "mine").init(jax.random.key(0), CHILDREN)

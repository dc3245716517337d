"""Weights and FLOPs, against counts by hand."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

import capsjax
from capsjax import analysis


def test_capsnet_whatever_forms_are_chosen():
    convolutions = 20 * 20 * 81 * 256 + 6 * 6 * 81 * 256 * 256
    votes = 1152 * 10 * 16
    with capsjax.use_forms("fused", "fused"):
        cost = analysis.cost(capsjax.create_model("capsnet"), (28, 28, 1))
    assert (cost["weights"], cost["decoder_weights"]) == (6_804_224, 1_411_344)
    assert cost["flops"] == pytest.approx(2 * (convolutions + votes * (8 + 4)), rel=0.002)


def test_each_further_pass_costs_an_agreement_and_a_sum():
    two, three = (
        analysis.cost(capsjax.create_model("capsnet", iterations=n), (28, 28, 1))["flops"]
        for n in (2, 3)
    )
    assert 1 < (three - two) / (4 * 1152 * 10 * 16) < 1.15  # The rest is the softmax.


class Squares(capsjax.Model):
    matrices: bool = False

    @nn.compact
    def __call__(self, images, labels=None, *, train=False):
        layer = capsjax.DenseCaps(10, 16, "uniform", matrices=self.matrices)
        return capsjax.Output(layer(images.reshape(len(images), -1, 16)).activations)


def test_a_matrix_pose_takes_a_quarter_of_the_products():
    vectors, matrices = (analysis.cost(Squares(x), (8, 8, 16))["flops"] for x in (False, True))
    assert vectors - matrices == 2 * 64 * 10 * (16 * 16 - 4 * 4 * 4)


class Looped(capsjax.Model):
    @nn.compact
    def __call__(self, images, labels=None, *, train=False):
        weights = self.param("weights", nn.initializers.ones, (8, 8))
        weights = weights @ weights  # This could be done once for all images.
        x = jax.lax.fori_loop(0, 7, lambda _, x: jax.jit(jnp.matmul)(x, weights), images[:, 0, 0])
        return capsjax.Output(x)


def test_a_loop_counts_each_time_round():
    assert analysis.cost(Looped(), (1, 1, 8))["flops"] == pytest.approx(7 * 2 * 64, abs=7)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["efficient_capsnet", "rescaps", "resnet", "unet"])
def test_it_is_near_the_compilers_count_of_the_plain_program(name):
    """That leaves out the products with padding, and counts work on the weights alone."""
    module, images = capsjax.create_model(name), jnp.zeros((1, 64, 64, 3))
    with capsjax.use_forms("lax", "stored"):
        variables = jax.eval_shape(module.init, jax.random.key(0), images)
        lowered = jax.jit(lambda *x: module.apply(*x).scores).lower(variables, images)
    ours = analysis.cost(module, images.shape[1:])["flops"]
    assert 0.97 < ours / lowered.cost_analysis()["flops"] < 1.15


def test_a_loaded_model_knows_its_shape(finished_run):
    model = capsjax.load(finished_run)
    assert analysis.cost(model) == analysis.cost(model.module, (8, 8, 1))
    with pytest.raises(capsjax.InputError, match="needs an image's shape"):
        analysis.cost(model.module)

"""The layers on signals, against the same equations as on images."""

import jax
import pytest

import capsjax
from capsjax.ops.forms import ARRAY_FORMS

from comparisons import compare_conv, compare_transposed, compare_windowed, compare_with_coordinates
from helpers import assert_close, normal, with_kernels

FORMS = [{"routing": form, "tile_size": 200} for form in ARRAY_FORMS]
FUSED = [{"routing": "fused"}]


def test_convolutional_votes():
    compare_conv((2, 7, 3, 2), 3, 4, FORMS, rule="dynamic3d", stride=2)


@pytest.mark.slow
@with_kernels
def test_every_kind_of_votes_by_arrays_and_by_kernels():
    compare_conv((2, 7, 3, 2), 3, 4, [*FUSED, {"backend": "gpu"}], rule="dynamic")
    compare_windowed((2, 6, 2, 4), 3, 4, [FORMS[0], *FUSED], rule="em", kernel_size=2)
    compare_transposed((2, 3, 3, 2), 2, 4, [FORMS[0], *FUSED], kernel_size=4, stride=2)
    compare_with_coordinates([FORMS[0], *FUSED], sides=(5,))


def test_the_one_pass_layer_is_that_of_a_picture_one_pixel_high():
    children, key = normal(0, 2, 9, 3, 2), jax.random.key(0)
    parents, variables = jax.jit(capsjax.ConvSquash(3, 4, 5, 2).init_with_output)(key, children)
    flat = capsjax.ConvSquash(3, 4, (1, 5), (1, 2))
    expected = jax.jit(flat.apply)(jax.tree.map(lambda x: x[None], variables), children[:, None])
    assert_close(parents.poses, expected.poses[:, 0])

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capsjax.ops.squash import length, normalize, squash

import oracle
from helpers import all_finite, assert_close, normal, with_gradients


@pytest.mark.parametrize("function", [squash, length, normalize])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_zero_stays_zero_with_finite_gradients(function, dtype):
    zero = jnp.zeros((2, 3), dtype)
    assert not function(zero).any()
    if (function, dtype) != (normalize, jnp.float16):  # Its true slope is past that type's range.
        assert all_finite(jax.grad(lambda s: function(s).sum())(zero))


def test_half_precision_does_not_overflow():
    squashed = squash(jnp.array([300, 400], jnp.float16))
    assert squashed.dtype == jnp.float16
    assert_close(squashed, [0.6, 0.8], 1e-3)


def test_each_capsule_is_squashed_alone():
    assert_close(squash([[3, 4], [1, 0]]), [[0.576923, 0.769231], [0.5, 0]])


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -2])
def test_any_axis_matches_the_equation(axis):
    def plain(s):
        return jnp.moveaxis(oracle.squash(jnp.moveaxis(s, axis, -1)), -1, axis)

    s = normal(0, 2, 3, 5, 7)
    assert_close(with_gradients(lambda s: squash(s, axis), s), with_gradients(plain, s))


def test_lengths_rise_towards_one_and_directions_stay():
    s = normal(0, 1, 6) * np.logspace(-3, 2, 50, dtype=np.float32)[:, None]
    lengths = np.asarray(length(squash(s)))
    assert (np.diff(lengths) > 0).all()
    assert 0 < lengths[0] < lengths[-1] < 1
    assert_close(squash(s) / lengths[:, None], s / np.linalg.norm(s, axis=1, keepdims=True))

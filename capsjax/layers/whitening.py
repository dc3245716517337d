"""A first layer that is computed from the images, and not trained."""

from contextlib import AbstractContextManager

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from flax.linen.dtypes import promote_dtype
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from capsjax.ops.maps import repeat_edges
from capsjax.ops.windows import Window, shifted_maps

_LEAST_VARIANCE = 5e-4  # Limits how much a direction that barely varies is magnified.

_is_known_to_be_fitted = jax.make_user_context(False)


def already_fitted() -> AbstractContextManager[None]:
    """Layers traced in this block keep their filters, without asking whether they have any yet.

    To take a branch, a GPU must stop and tell the host.
    """
    return _is_known_to_be_fitted(True)


def whitening_variables(variables: PyTree) -> dict[tuple[str, ...], Array]:
    """Those of all a model's whitening layers, by path."""
    flat = traverse_util.flatten_dict(variables)
    return {path: x for path, x in flat.items() if (*path[:-1], "is_fitted") in flat}


class Whitening(nn.Module):
    """Makes the entries of each 2×2 patch uncorrelated, and of equal variance (Jordan, 2024).

    Neighbouring pixels are nearly alike, so a trained first layer is slow to find their small
    differences. The filters come from the first batch of training, and then stay as they are.
    Each is there with both signs, so that a ReLU after it loses nothing.
    """

    axis_name: str | None = None
    dtype: DTypeLike | None = None

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch *sides channels"], train: bool
    ) -> Float[Array, "batch *sides filters"]:
        axes = x.ndim - 2
        x = repeat_edges(x, *[(0, 1)] * axes)
        patches = jnp.concatenate(shifted_maps(x, Window(2, 1, "VALID", axes)), -1)
        filters = self.variable("batch_stats", "filters", jnp.eye, patches.shape[-1])
        is_fitted = self.variable("batch_stats", "is_fitted", jnp.zeros, ())
        if train and not self.is_initializing() and not _is_known_to_be_fitted.value:
            filters.value = jax.lax.cond(
                is_fitted.value > 0,
                lambda _: filters.value.astype(jnp.float32),
                lambda patches: _whitening(self._covariance(patches)),
                jax.lax.stop_gradient(patches),
            )
            is_fitted.value = jnp.ones(())
        both_signs = jnp.concatenate([filters.value, -filters.value], 1)
        return jnp.matmul(*promote_dtype(patches, both_signs, dtype=self.dtype))

    @nn.nowrap
    def _covariance(self, patches: Float[Array, "... size"]) -> Float[Array, "size size"]:
        rows = jax.lax.collapse(patches, 0, -1).astype(jnp.float32)
        covariance = jnp.matmul(rows.T, rows, precision="highest") / len(rows)
        return jax.lax.pmean(covariance, self.axis_name) if self.axis_name else covariance


def _whitening(covariance: Float[Array, "size size"]) -> Float[Array, "size size"]:
    variances, directions = jnp.linalg.eigh(covariance)
    # Either sign is an eigenvector, and rounding must not decide which.
    signs = jnp.where(jnp.cos(jnp.arange(len(directions)) ** 2) @ directions < 0, -1, 1)
    return directions * signs * jax.lax.rsqrt(jnp.maximum(variances, 0) + _LEAST_VARIANCE)

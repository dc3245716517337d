"""A head that sees what a frozen body makes of each image, which is computed once and cached."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PyTree

from capsjax.data.dataset import Dataset, Split
from capsjax.models.contract import Model
from capsjax.models.on_backbone import OnBackbone
from capsjax.views.feature_store import FeatureStore, Stored
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.whole import Whole


@dataclasses.dataclass(frozen=True, eq=False)
class Features(Whole):
    """For the images of one data set. The body's `variables` are read only when needed."""

    model: OnBackbone
    dataset: Dataset
    variables: Callable[[], PyTree]
    variables_digest: str
    rounds: bool = False  # A CPU multiplies in bfloat16 for the images that are learned from.

    @property
    def digest(self) -> str:
        return self.variables_digest

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one image's features."""
        return self._store.traced[0].shape[1:]

    @property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self._store.traced[1]["params"]))

    @property
    def taken(self) -> Preprocessing:
        return unscaled(self.shape)

    def trained_part(self, model: Model) -> Model:
        return model.clone(takes_features=True)

    def example_shapes(self, split: Split) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
        return jax.ShapeDtypeStruct(self.shape, np.float32), super().example_shapes(split)[1]

    def held(self, split: Split) -> Split:
        """The first call may take minutes."""
        return next(x for stored in self._stored if (x := stored.of(split)) is not None)

    @functools.cached_property
    def _stored(self) -> list[Stored]:
        """Test images are never rounded, so that their scores are those of a prediction."""
        rest = dict(self.dataset.splits)
        if not self.rounds:
            return [self._store.filled(list(rest.values()), self.variables)]
        tested, rounded = rest.pop("test"), dataclasses.replace(self._store, rounded=True)
        to_learn_from = rounded.filled(list(rest.values()), self.variables)
        return [self._store.filled([tested], self.variables), to_learn_from]

    @functools.cached_property
    def _store(self) -> FeatureStore:
        return FeatureStore(self.model, self.preprocessing, self.dataset.source, self.digest)


def unscaled(shape: tuple[int, ...]) -> Preprocessing:
    """The scaling of features, which leaves them alone."""
    return Preprocessing(shape, (0, 1), True, (0.0,) * shape[-1], (1.0,) * shape[-1])

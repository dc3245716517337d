"""A head that sees what a frozen body makes of each image, which is computed once and cached."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, PyTree
from tqdm import tqdm

from capsjax import devices
from capsjax.data.cache import Facts, Store, decode_once
from capsjax.data.dataset import Dataset, Split
from capsjax.data.split import membership
from capsjax.errors import InputError
from capsjax.messages import hides_bars
from capsjax.models.contract import Model
from capsjax.models.on_backbone import OnBackbone
from capsjax.ops import forms
from capsjax.rows import LazyArrays, Rows
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.whole import Whole

_VERSION = 1  # Raise it whenever the same weights and images would give other features.
_BATCH_ON_AN_ACCELERATOR = 64
_SECONDS_BETWEEN_LINES = 20


@dataclasses.dataclass(frozen=True, eq=False)
class Features(Whole):
    """For the images of one data set. The body's `variables` are read only when needed."""

    model: OnBackbone
    dataset: Dataset
    variables: Callable[[], PyTree]
    variables_digest: str

    @property
    def digest(self) -> str:
        return self.variables_digest

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one image's features."""
        return self._traced[0].shape[1:]

    @property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self._traced[1]["params"]))

    @property
    def taken(self) -> Preprocessing:
        """The scaling of features, which leaves them alone."""
        channels = self.shape[-1]
        return Preprocessing(self.shape, (0, 1), True, (0.0,) * channels, (1.0,) * channels)

    def trained_part(self, model: Model) -> Model:
        return model.clone(takes_features=True)

    def example_shapes(self, split: Split) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
        return jax.ShapeDtypeStruct(self.shape, np.float32), super().example_shapes(split)[1]

    def held(self, split: Split) -> Split:
        """The first call may take minutes."""
        known, features = self._all
        places = known.searchsorted(membership.of_split(split)[:, 0])
        return dataclasses.replace(split, images=features.take(places))

    @functools.cached_property
    def _all(self) -> tuple[np.ndarray, Rows]:
        """Features are stored in the order of their images' digests, so any split can use them."""
        splits, model = self.dataset.splits.values(), self.model
        digests = np.concatenate([membership.of_split(split)[:, 0] for split in splits])
        known, firsts = np.unique(digests, return_index=True)
        places = [(split.images, n) for split in splits for n in range(len(split))]
        body = self.digest, model.architecture, model.size, model.grid, str(model.dtype)
        # Each fold may scale the images in its own way, and must not push out the others' features.
        identity = body, self.dataset.source, self.preprocessing
        compute = functools.partial(self._compute, [places[n] for n in firsts])
        return known, Rows.of(
            decode_once(identity, (_VERSION, known.tobytes()), compute)[0]["features"]
        )

    @functools.cached_property
    def _traced(self) -> tuple[jax.ShapeDtypeStruct, PyTree]:
        image = jax.ShapeDtypeStruct((1, *self.preprocessing.shape), np.float32)
        start = functools.partial(self.model.init_with_output, method="features")
        return jax.eval_shape(start, jax.random.key(0), image)

    def _compute(self, places: list[tuple[LazyArrays, int]], store: Store) -> Facts:
        """On one device of each host, since another host may have them in its cache."""

        @jax.jit
        def features_of(variables: PyTree, images: Array) -> Array:
            return self.model.apply(variables, self.preprocessing(images), method="features")

        store.require_room(4 * len(places) * math.prod(self.shape))
        size = self.model.bare_body.batch_on_a_cpu if forms.on_cpu() else _BATCH_ON_AN_ACCELERATOR
        variables, starts = jax.device_put(self.variables()), range(0, len(places), size)

        def start_batch(start: int) -> Array:
            images = np.concatenate([rows[n : n + 1] for rows, n in places[start : start + size]])
            return features_of(variables, np.resize(images, (size, *images.shape[1:])))

        devices.say(
            f"Running the body on {len(places):,} images. Later runs find the result in the cache."
        )
        with _Bar(len(places)) as bar, forms.as_configured("auto", self.model.dtype):
            for start, batch in zip(
                starts, devices.one_behind(map(start_batch, starts)), strict=True
            ):
                for features in np.asarray(batch)[: len(places) - start]:
                    if self.model.dtype == np.float16 and not np.isfinite(features).all():
                        raise InputError(
                            "The body's values outgrow float16. Try --config.dtype=float32."
                        )
                    store.append("features", features)
                    bar.advance()
        return {}


class _Bar(tqdm):
    """Where there is no terminal, it gives a plain line now and then."""

    def __init__(self, total: int) -> None:
        super().__init__(total=total, unit=" images", leave=False, disable=hides_bars())
        self._done, self._all = 0, total
        self._started = self._last_line = time.monotonic()

    def advance(self) -> None:
        self.update()
        self._done += 1
        if self.disable and (now := time.monotonic()) - self._last_line > _SECONDS_BETWEEN_LINES:
            left = (now - self._started) * (self._all / self._done - 1)
            devices.say(f"image {self._done:,}/{self._all:,}  {tqdm.format_interval(left)} left")
            self._last_line = now

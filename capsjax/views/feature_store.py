"""What a frozen body makes of some images, computed once and kept in the cache."""

import dataclasses
import functools
import json
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree
from tqdm import tqdm

from capsjax import devices
from capsjax.data.cache import Facts, Store, decode_once, decoded
from capsjax.data.dataset import Split
from capsjax.data.split import membership
from capsjax.errors import InputError
from capsjax.messages import hides_bars
from capsjax.models.on_backbone import OnBackbone
from capsjax.ops import forms
from capsjax.rows import LazyArrays, Rows
from capsjax.views.preprocessing import Preprocessing

_VERSION = 2  # Raise it whenever the same weights and images would give other features.
_BATCH_ON_AN_ACCELERATOR = 64
_SECONDS_BETWEEN_LINES = 20


class Stored(NamedTuple):
    """Features in the order of their images' digests, so that any split can use them."""

    digests: np.ndarray
    features: np.ndarray

    def of(self, split: Split) -> Split | None:
        """With features in place of the images, if all are here."""
        wanted = _digests_of(split)
        if not np.isin(wanted, self.digests).all():
            return None
        features = Rows.of(self.features).take(self.digests.searchsorted(wanted))
        return dataclasses.replace(split, images=features)


@dataclasses.dataclass(frozen=True, eq=False)
class FeatureStore:
    """For the images of one `source`. With `rounded`, a CPU multiplies in bfloat16."""

    model: OnBackbone
    preprocessing: Preprocessing
    source: str
    body_digest: str
    rounded: bool = False

    @functools.cached_property
    def traced(self) -> tuple[jax.ShapeDtypeStruct, PyTree]:
        """The shapes of one image's features, and of the body's variables."""
        image = jax.ShapeDtypeStruct((1, *self.preprocessing.model_shape), np.float32)
        start = functools.partial(self.model.init_with_output, method="features")
        return jax.eval_shape(start, jax.random.key(0), image)

    def found(self, split: Split) -> Split | None:
        """With the features that a run has left in the cache, if it has left them all."""
        arrays, version = decoded(self._identity) or ({}, None)
        by_its_pixels = dataclasses.replace(split, digests=None)  # They may have been replaced.
        return Stored(**arrays).of(by_its_pixels) if version == _VERSION else None

    def filled(self, splits: Sequence[Split], variables: Callable[[], PyTree]) -> Stored:
        """The body's `variables` are read only if it must run."""
        digests, firsts = np.unique(np.concatenate([*map(_digests_of, splits)]), return_index=True)
        places = [(split.images, n) for split in splits for n in range(len(split))]

        def compute(store: Store) -> Facts:
            store.extend("digests", digests)
            with forms.rounding(self.rounded):
                self._compute(variables(), [places[n] for n in firsts], store)
            return _VERSION

        return Stored(**decode_once(self._identity, (_VERSION, digests.tobytes()), compute)[0])

    @property
    def _identity(self) -> object:
        """Each fold may scale the images in its own way, and must not push out the others'."""
        model = self.model
        architecture = json.dumps(model.architecture, sort_keys=True, default=dict)
        body = self.body_digest, architecture, model.size, model.grid, str(model.dtype)
        return body, self.source, self.preprocessing, self.rounded

    def _compute(
        self, variables: PyTree, places: list[tuple[LazyArrays, int]], store: Store
    ) -> None:
        """On one device of each host, since another host may have them in its cache."""

        @jax.jit
        def features_of(variables: PyTree, images: Array) -> Array:
            return self.model.apply(variables, self.preprocessing(images), method="features")

        store.require_room(4 * len(places) * math.prod(self.traced[0].shape))
        size = self.model.bare_body.batch_on_a_cpu if forms.on_cpu() else _BATCH_ON_AN_ACCELERATOR
        variables, starts = jax.device_put(variables), range(0, len(places), size)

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


def _digests_of(split: Split) -> np.ndarray:
    return membership.of_split(split)[:, 0]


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

"""What a frozen body makes of each image, which is computed once and kept in the cache."""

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
from capsjax.data.dataset import Split
from capsjax.data.preprocessing import Preprocessing
from capsjax.errors import InputError
from capsjax.messages import hides_bars
from capsjax.models.on_backbone import OnBackbone
from capsjax.ops import forms
from capsjax.rows import Rows
from capsjax.training.preparation import Prepared
from capsjax.training.progress import say

_VERSION = 1  # Raise it whenever the same weights and images would give other features.
_BATCH_ON_AN_ACCELERATOR = 64
_SECONDS_BETWEEN_LINES = 20


@dataclasses.dataclass(frozen=True, eq=False)
class FrozenBody:
    """Its `variables` are read only when they are needed, and have this `digest`."""

    model: OnBackbone
    preprocessing: Preprocessing
    variables: Callable[[], PyTree]
    digest: str

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one image's features."""
        return self._traced[0].shape[1:]

    @property
    def parameters(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self._traced[1]["params"]))

    @property
    def as_they_are(self) -> Preprocessing:
        """The scaling of features, which leaves them alone."""
        channels = self.shape[-1]
        return Preprocessing(self.shape, (0, 1), True, (0.0,) * channels, (1.0,) * channels)

    def stand_ins(self, data: Prepared) -> dict[str, Split]:
        """Splits with zeros for features, to plan with."""
        zeros = Rows.of(np.zeros((1, *self.shape), np.float32))
        return {
            name: dataclasses.replace(split, images=zeros.take(np.zeros(len(split), int)))
            for name, split in data.dataset.splits.items()
        }

    def splits(self, data: Prepared) -> dict[str, Split]:
        """Features are stored in the order of their images' digests, so any split can use them."""
        splits = data.dataset.splits
        digests = {name: data.record[name][:, 0] for name in splits}
        known, firsts = np.unique(np.concatenate(list(digests.values())), return_index=True)
        places = [(split.images, n) for split in splits.values() for n in range(len(split))]
        model = self.model
        body = self.digest, model.architecture, model.size, model.grid, str(model.dtype)
        # Each fold may scale the images in its own way, and must not push out the others' features.
        identity = body, data.dataset.source, self.preprocessing
        version = _VERSION, known.tobytes()
        compute = functools.partial(self._compute, [places[n] for n in firsts])
        features = Rows.of(decode_once(identity, version, compute)[0]["features"])
        return {
            name: dataclasses.replace(
                split, images=features.take(known.searchsorted(digests[name]))
            )
            for name, split in splits.items()
        }

    @functools.cached_property
    def _traced(self) -> tuple[jax.ShapeDtypeStruct, PyTree]:
        image = jax.ShapeDtypeStruct((1, *self.preprocessing.shape), np.float32)
        start = functools.partial(self.model.init_with_output, method="features")
        return jax.eval_shape(start, jax.random.key(0), image)

    def _compute(self, places: list[tuple[Rows, int]], store: Store) -> Facts:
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

        say(f"Running the body on {len(places):,} images. Later runs find the result in the cache.")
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
            say(f"image {self._done:,}/{self._all:,}  {tqdm.format_interval(left)} left")
            self._last_line = now

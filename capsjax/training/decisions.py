"""The values of the keys that a config leaves to the run."""

from typing import Any

from capsjax import devices
from capsjax.data.dataset import Dataset
from capsjax.messages import log
from capsjax.ops.counting import round_up
from capsjax.runs.description import Description
from capsjax.settings.keys import Settings
from capsjax.settings.parsing import changed, values_of
from capsjax.training import backbone

_MIRRORED = ("cifar10", "fashion_mnist")  # Here a mirror image is known to keep its class.
_SMALLEST_SIDE_TO_CROP = 64  # A smaller image, such as a digit, has little around its subject.
# The recipe for users' images, as runs of formats 1 and 2 had it and as it is today.
_EARLIER_RECIPE = {"epochs": (10, 30), "model.decoder_side": (0, 32)}


def decide(settings: Settings, dataset: Dataset, earlier: Description | None) -> Settings:
    started_with = values_of(earlier.settings) if earlier else {}
    choices = _choices(settings, dataset) | started_with
    decided = {key: choices[key] for key in settings.undecided}
    found = {f"data.{key}": x for key, x in {"source": dataset.source, **dataset.said}.items()}
    if earlier and earlier.decoding.is_early:  # The command that started it must still resume it.
        asked = values_of(settings)
        for key, (then, today) in _EARLIER_RECIPE.items():
            if (started_with.get(key), asked.get(key)) == (then, today):
                decided[key] = then
                log.info(f"This run began under an earlier recipe, and keeps its {key} of {then}.")
    return changed(settings, decided | found)


def _choices(settings: Settings, dataset: Dataset) -> dict[str, Any]:
    count, *sides, _ = dataset.splits["train"].images.shape
    batch = 16 if count < 500 else 32 if count < 20_000 else 64
    fields = settings.model.model_class.fields_for_examples(count)
    return {
        "batch_size": round_up(batch, devices.count()),
        "accumulation": 1,
        "augment.flip": dataset.source in _MIRRORED,
        "augment.crop": 0.5 if min(sides) >= _SMALLEST_SIDE_TO_CROP else 0.0,
        **{f"model.{name}": value for name, value in fields.items()},
        **(backbone.choices(settings, dataset) if backbone.has_one(settings) else {}),
    }

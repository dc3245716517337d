"""The values of the keys that a config leaves to the run."""

from capsjax import devices
from capsjax.ops.counting import round_up
from capsjax.runs.description import Description
from capsjax.settings.keys import Settings
from capsjax.settings.parsing import changed, values_of
from capsjax.training.backbone import body_of
from capsjax.training.preparation import Prepared
from capsjax.views.choice import view_for

_MIRRORED = ("cifar10", "fashion_mnist")  # Here a mirror image is known to keep its class.


def decide(settings: Settings, data: Prepared, earlier: Description | None) -> Settings:
    """A run that resumes keeps the choices of its `earlier` start, whatever machine it is on."""
    dataset, view = data.dataset, view_for(data.dataset.task)
    fields = settings.model.model_class.fields_for_examples(len(dataset.splits["train"]))
    choices = {"accumulation": 1, "augment.flip": dataset.source in _MIRRORED} | view.choices(
        dataset
    )
    choices["batch_size"] = round_up(choices["batch_size"], devices.count())
    choices |= {f"model.{name}": value for name, value in fields.items()}
    choices |= body_of(settings).choices(dataset) | (values_of(earlier.settings) if earlier else {})
    decided = {key: choices[key] for key in settings.undecided}
    geometry = view.geometry(settings.data, dataset)
    if data.resumed:
        asked = values_of(settings)
        geometry |= {key: choices[key] for key in geometry if not asked[key]}
    found = {f"data.{key}": x for key, x in {"source": dataset.source, **dataset.selectors}.items()}
    return changed(settings, decided | geometry | found)

"""The values of the keys that a config leaves to the run."""

from capsjax import devices
from capsjax.data.dataset import Dataset
from capsjax.messages import log
from capsjax.ops.counting import round_up
from capsjax.runs.description import Description
from capsjax.settings.config import read_settings
from capsjax.settings.keys import Augment, Settings
from capsjax.settings.parsing import changed, values_of
from capsjax.training.backbone import body_of
from capsjax.training.preparation import Prepared
from capsjax.views.choice import view_for

_MIRRORED = ("cifar10", "fashion_mnist")  # Here a mirror image is known to keep its class.
_NO_AUGMENTATION = {f"augment.{key}": value for key, value in Augment()}


def adapted(
    settings: Settings, dataset: Dataset, earlier: Description | None
) -> tuple[Settings, tuple[str, ...]]:
    """A recipe for classes, made fit for targets that its augmentation may change, with notes.

    A config cannot say which values its user set, so those of its model's own recipe are dropped.
    """
    task = dataset.task
    if task.survives_augmentation or settings.loss.name in task.losses:
        return settings, ()
    ours, usual = values_of(settings), values_of(read_settings(settings.model.name))
    instead = values_of(earlier.settings) if earlier else _NO_AUGMENTATION
    dropped = {key: instead[key] for key in _NO_AUGMENTATION if ours[key] == usual[key]}
    if kept := [key for key in _NO_AUGMENTATION if ours[key] and key not in dropped]:
        log.warning(f"The config sets {', '.join(kept)}. Make sure that this changes no target.")
    note = f"The loss is {task.losses[0]}, with no augmentation that you have not asked for."
    return changed(settings, dropped | {"loss.name": task.losses[0]}), (note,)


def decide(settings: Settings, data: Prepared, earlier: Description | None) -> Settings:
    """A run that resumes keeps the choices of its `earlier` start, whatever machine it is on."""
    dataset, model = data.dataset, settings.model.model_class
    view, train = view_for(dataset.task, dataset.axes), dataset.splits["train"]
    fields = model.fields_for_examples(len(train))
    fields |= model.fields_for_sides(train.images.usual_shape[:-1])
    choices = {"accumulation": 1, "augment.flip": dataset.source in _MIRRORED} | view.choices(
        dataset
    )
    choices["batch_size"] = round_up(choices["batch_size"], devices.count())
    choices |= {f"model.{name}": value for name, value in fields.items()}
    choices |= body_of(settings).choices(dataset)
    if not dataset.task.survives_augmentation:
        choices |= _NO_AUGMENTATION
    choices |= values_of(earlier.settings) if earlier else {}
    decided = {key: choices[key] for key in settings.undecided}
    geometry = view.geometry(settings.data, dataset)
    if data.resumed:
        asked = values_of(settings)
        geometry |= {key: choices[key] for key in geometry if not asked[key]}
    found = {f"data.{key}": x for key, x in {"source": dataset.source, **dataset.selectors}.items()}
    return changed(settings, decided | geometry | found)

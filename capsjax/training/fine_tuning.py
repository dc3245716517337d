"""Starting a run from another model: its settings, and the weights that fit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util
from jaxtyping import PyTree

from capsjax.data.dataset import Dataset
from capsjax.data.kinds import KINDS
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.models.layout import is_within
from capsjax.runs.description import Description
from capsjax.runs.folder import RunFolder, Started
from capsjax.runs.saved_model import read_description
from capsjax.settings.config import read_settings
from capsjax.settings.keys import Settings
from capsjax.settings.model_options import ModelSettings
from capsjax.settings.parsing import DEFAULT_MODEL, changed, values_of, with_model
from capsjax.training.backbone import body_of
from capsjax.training.preparation import Preparer


def find_parent(origin: str, earlier: Description | None) -> Description:
    """A run that has started describes its parent too, which may since have been deleted."""
    if earlier and earlier.settings.init_from == origin:
        return earlier
    return read_description(local_path(origin))


def parent_run(settings: Settings, started: Started | None) -> Started | None:
    """If a new run starts from a run folder."""
    if not settings.init_from or (started and started.record):
        return None
    folder = RunFolder(local_path(settings.init_from))
    return Started(run, folder.record()) if (run := folder.description()) else None


def from_parent(
    asked: Settings, preparer: Preparer, earlier: Description | None
) -> tuple[Settings, tuple[str, ...]]:
    """The settings with the parent's model, and notes on what that has changed."""
    parent = find_parent(asked.init_from, earlier)
    require_same_model(parent, _evident_choices(asked.model), asked.init_from)
    model, ours = parent.settings.model, values_of(asked)
    free = {key: ours.get(f"model.{key}") for key in body_of(parent.settings).free_options}
    settings = with_model(asked, model.name, **{**model.options, **free})
    channels = asked.data.channels or parent.preprocessing.shape[-1]
    crop = asked.data.centre_crop or parent.preprocessing.centre_crop
    settings = changed(settings, {"data.channels": channels, "data.centre_crop": crop})
    if parent is earlier:
        size = settings.data.image_size or parent.settings.data.image_size
        settings = changed(settings, {"data.image_size": size})
    elif not parent.settings.data.patch and parent.preprocessing.axes > 1:
        settings = _sized(settings, parent, preparer)
    return settings, _describe_change(asked, settings)


def _sized(settings: Settings, parent: Description, preparer: Preparer) -> Settings:
    """A size that the parent's user chose is kept. One that merely its data had shrinks nothing."""
    theirs, asked = max(parent.preprocessing.shape[:-1]), settings.data.image_size
    if not asked and (parent.settings.data.image_size or preparer.longer_side(settings) <= theirs):
        return changed(settings, {"data.image_size": theirs})
    ours = asked or preparer.longer_side(settings)
    if ours > theirs and settings.model.options.get("decoder_side") == 0:
        return changed(settings, {"model.decoder_side": theirs})
    return settings


def require_same_axes(parent: Description, dataset: Dataset, origin: str) -> None:
    if parent.preprocessing.axes != dataset.axes:
        theirs, ours = KINDS[parent.preprocessing.axes].plural, dataset.kind.plural
        raise InputError(f"{origin} was trained on {theirs}, and {dataset.source} has {ours}.")


def require_same_model(parent: Description, asked: Mapping[str, Any], origin: str) -> None:
    """Refuses options of the model that fine-tuning would not follow. None asks for nothing."""
    theirs = {"name": parent.settings.model.name, **parent.settings.model.options}
    for key, value in asked.items():
        if (
            value is not None
            and value != theirs.get(key)
            and key not in body_of(parent.settings).free_options
        ):
            raise InputError(
                f"Fine-tuning keeps the model of {origin}, whose model.{key} is {theirs.get(key)!r}"
                f", not {value!r}. Leave that setting out, or train without --init and init_from."
            )


def require_an_unchanged_parent(parent: Description, run: Settings) -> None:
    """A run without a checkpoint reads its parent again, and the name may now be another's."""
    theirs, ours = parent.settings.model, run.model
    kept = theirs.options.keys() - {"decoder_side", *body_of(parent.settings).free_options}
    if theirs.name != ours.name or any(theirs.options[key] != ours.options[key] for key in kept):
        raise InputError(
            f"{run.init_from} is another model than when the run started. Start anew, in another "
            "--workdir."
        )


def _describe_change(asked: Settings, planned: Settings) -> tuple[str, ...]:
    """A note on the options that the parent's have replaced, if there are any."""
    replaced = [
        f"{key}={value!r}"
        for key, value in planned.model.options.items()
        if asked.model.options.get(key) not in (value, None)
        and f"model.{key}" not in asked.undecided
    ]
    note = f"The model is that of {asked.init_from}, which has {', '.join(replaced)}."
    return (note,) if replaced else ()


def has_the_same_data(parent: Description, run: Description) -> bool:
    """Then the run trains its parent for longer, and keeps its class layer."""
    source, ours, theirs = run.settings.data.source, run.task, parent.task
    in_one_place = Path(source).is_absolute() and source == parent.settings.data.source
    is_alike = in_one_place or parent.data_fingerprint == run.data_fingerprint
    has_its_classes = ours.class_names in (theirs.class_names, parent.class_order)
    return is_alike and theirs.name == ours.name and has_its_classes


def fitting_layers(
    given: PyTree, shapes: PyTree, head: str | None
) -> dict[tuple[str, ...], np.ndarray]:
    """The variables of the layers that fit whole, by path, except those of the head."""
    given, shapes = map(traverse_util.flatten_dict, (given, shapes))
    # A path starts with its collection, such as "params", and then its layer.
    anew = {path[1] for path, x in shapes.items() if np.shape(given.get(path)) != x.shape}
    anew |= {head} if head else set()
    return {x: given[x] for x in shapes if x in given and not is_within("/".join(x[1:]), *anew)}


def _evident_choices(model: ModelSettings) -> dict[str, Any]:
    """A config cannot say which values its user set. These differ from all that it starts with."""
    usual = (ModelSettings.read(model.name, {}), read_settings(model.name).model)
    choices: dict[str, Any] = {} if model.name == DEFAULT_MODEL else {"name": model.name}
    for field in model.model_class.rule_fields:
        if all(model.options[field] != other.options[field] for other in usual):
            choices[field] = model.options[field]
    return choices

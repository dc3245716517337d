"""Reading a run's own data, or other data, as that run did."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from capsjax.data.dataset import Dataset
from capsjax.data.reading import Reading, flags
from capsjax.data.sources import Source, load_dataset
from capsjax.data.split import membership
from capsjax.errors import InputError
from capsjax.messages import abridged, log
from capsjax.runs.description import Description
from capsjax.tasks.structures import Structures

_SELECTORS = ("images", "masks", "label", "target")


def load_for(
    run: Description, data: Source | None, skip_unreadable: bool, given: Mapping[str, str]
) -> Dataset:
    """With the run's own keys or, if those do not fit this data, as a new run would."""
    reading = run.reading()
    reading = reading._replace(skip_unreadable=skip_unreadable or reading.skip_unreadable)
    own = {key: getattr(reading, key) for key in _SELECTORS if getattr(reading, key)}
    reading = reading.with_flags(({"classes": ""} if "foreground" in given else {}) | dict(given))
    bare = reading.with_flags(dict.fromkeys(_SELECTORS, "") | dict(given))
    if given.keys() & _SELECTORS:
        return _in_shape(run, data, bare, given)
    if data is None or not own:
        return _in_shape(run, data, reading, given)
    if not any(Path(text).is_absolute() for text in own.values()):
        with contextlib.suppress(InputError):
            return _in_shape(run, data, reading, given)
    if isinstance(data, str | os.PathLike):
        log.warning(f"The run's {flags(**own)} does not fit {data}, which is read without it.")
    return _in_shape(run, data, bare, given)


def _in_shape(
    run: Description, data: Source | None, reading: Reading, given: Mapping[str, str]
) -> Dataset:
    """In the model's format, and in the run's groups if they apply, or else in its own."""
    ours, fixed = run.preprocessing.scanning, run.view.reading_for(reading)
    if isinstance(run.task, Structures) and run.task.classes > 2 and not reading.foreground:
        fixed = fixed._replace(classes=reading.classes or "all")  # Some values may be absent.
    source, reading = (run.settings.data.source, reading) if data is None else (data, fixed)
    try:
        if run.view.suits(dataset := load_dataset(source, reading, run.task.names_for_models)):
            return membership.with_digests(run.renamed(dataset))
    except InputError:
        if reading.group in ("", "none") or "group" in given:
            raise
        fixed = fixed._replace(group="")
    dataset = load_dataset(source, fixed, run.task.names_for_models)
    if bool((theirs := dataset.scanning).modalities) != bool(ours.modalities):
        raise InputError(
            "Scans and arrays of volumes differ in orientation and scale, so a model that was "
            f"trained on one cannot be scored on the other, as in {dataset.source}."
        )
    if len(ours.contrasts) > 1 and theirs.contrasts not in ((), ours.contrasts):
        raise InputError(
            f"The model takes the contrasts {abridged(ours.contrasts)}, and {dataset.source} has "
            f"{abridged(theirs.contrasts)}."
        )
    return membership.with_digests(run.renamed(dataset))

"""All that it takes to rebuild a model, except its weights. Run folders and model files hold it."""

import dataclasses
import functools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from capsjax.data.dataset import Dataset
from capsjax.data.read.arrays import IN_MEMORY
from capsjax.data.reading import SELECTORS, ForModel, Reading
from capsjax.data.sources import STANDARD, WITHHELD
from capsjax.errors import InputError
from capsjax.models.backbones import hub
from capsjax.models.contract import Model
from capsjax.models.on_backbone import OnBackbone
from capsjax.runs.migrations import FORMAT_VERSION, Stored, digest_of, in_todays_format
from capsjax.settings.keys import Data, Settings, Trait, keys_with
from capsjax.settings.parsing import changed, flatten, nest, parse, values_of
from capsjax.settings.values import as_plain
from capsjax.tasks.numbers import Told
from capsjax.tasks.registry import TASKS
from capsjax.tasks.task import Task
from capsjax.tasks.values import Values
from capsjax.views.choice import preprocessing_for, view_for
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.view import View

_A_MODEL = "a model that is not named"


@dataclasses.dataclass(frozen=True)
class Description:
    """A run's settings, with all that it has decided.

    Attributes:
        data_fingerprint: a digest of the data as it was given, pixels and all.
        labels_digest: one of all but the pixels, in the run's splits. It is empty before format 6.
        body_digest: that of a frozen body, which a run stores apart from its checkpoints.
        began_in: the format in which the run was first written.
        record_digest: one of its three splits together. It is empty before format 7.
        class_order: the classes' names in its data, which a user may have changed in the `task`.
    """

    settings: Settings
    task: Task
    preprocessing: Preprocessing
    data_fingerprint: str
    labels_digest: str = ""
    body_digest: str = ""
    began_in: int = FORMAT_VERSION
    record_digest: str = ""
    class_order: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, text: str | bytes, origin: object) -> Self:
        try:
            return cls._from_stored(in_todays_format(flatten(json.loads(text))))
        except InputError as error:
            raise InputError(f"{origin} cannot be used. {error}") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{origin} is damaged, or not written by capsjax.") from None

    @classmethod
    def _from_stored(cls, stored: Stored) -> Self:
        def taken(fields: Iterable[dataclasses.Field], prefix: str = "") -> dict[str, Any]:
            return {x.name: as_plain(stored.pop(prefix + x.name)) for x in fields}

        kind = TASKS[stored.pop("task")]
        task, rest = kind(**taken(dataclasses.fields(kind))), taken(dataclasses.fields(cls)[3:])
        axes = len(stored["preprocessing.shape"]) - 1
        scaling = preprocessing_for(axes, stored["preprocessing.modalities"])
        preprocessing = scaling(**taken(dataclasses.fields(scaling), "preprocessing."))
        if not preprocessing.is_usable():
            raise ValueError
        return cls(parse(stored), task, preprocessing, **rest)

    def to_json(self) -> str:
        record = {
            "format_version": FORMAT_VERSION,
            **nest(values_of(self.settings)),
            "task": self.task.name,
            **dataclasses.asdict(self.task),
            "preprocessing": dataclasses.asdict(self.preprocessing),
            **{x.name: getattr(self, x.name) for x in dataclasses.fields(self)[3:]},
            "class_order": self.class_order or self.task.class_names,
            "may_change": keys_with(Trait.MAY_CHANGE),
        }
        return json.dumps(record | {"digest": digest_of(flatten(record))}, indent=2)

    @functools.cached_property
    def view(self) -> View:
        return view_for(self.task, self.preprocessing.axes)(self.preprocessing)

    def build_model(self) -> Model:
        return self.settings.build_model(self.task.names_for_models[0], self.task.outputs)

    def reading(self, data: Data | None = None) -> Reading:
        """That of its own data, with no doubt on what the run has settled."""
        scanning = self.view.case_format.scanning
        settled = ForModel(
            self.class_order or self.task.class_names,
            self.preprocessing.axes,
            scanning if scanning.is_plain else None,
            Told.VALUES if isinstance(self.task, Values) else Told.NAMES,
        )
        return Reading.of(data or self.settings.data)._replace(model=settled)

    def renamed(self, dataset: Dataset) -> Dataset:
        """With the names that a user has given this run's classes."""
        ours = dict(zip(self.class_order, self.task.class_names, strict=False))
        names = tuple(ours.get(name, name) for name in dataset.class_names)
        return dataclasses.replace(
            dataset, task=dataclasses.replace(dataset.task, class_names=names)
        )

    def reading_from(self, source: str) -> Self:
        return dataclasses.replace(self, settings=changed(self.settings, {"data.source": source}))

    def shareable(self) -> Self:
        """Without the user's own paths. It keeps the flags that say how the data is laid out."""
        data, changes = self.settings.data, {"init_from": self.settings.init_from and _A_MODEL}
        if data.source not in (*STANDARD, IN_MEMORY):
            changes["data.source"] = WITHHELD
        paths = {key: Path(getattr(data, key)) for key in SELECTORS}
        changes |= {
            f"data.{key}": "" for key, x in paths.items() if x.is_absolute() or ".." in x.parts
        }
        if issubclass(self.settings.model.model_class, OnBackbone):
            backbone = self.settings.model.options["backbone"]
            is_public = hub.is_name(backbone) and not Path(backbone).exists()
            changes |= {} if is_public else {"model.backbone": _A_MODEL}
        return dataclasses.replace(self, settings=changed(self.settings, changes))

    def difference(self, other: "Description") -> str | None:
        """How this run differs from another, if it does."""
        if (self.data_fingerprint, self.task) != (other.data_fingerprint, other.task):
            return f"it has other data, from {self.settings.data.source}"
        ours, theirs = values_of(self.settings), values_of(other.settings)
        may_change = keys_with(Trait.MAY_CHANGE)
        for key in ("model.name", *ours):
            if key not in may_change and ours[key] != theirs.get(key):
                return f"its {key} is {ours[key]!r}, not {theirs.get(key)!r}"
        return None

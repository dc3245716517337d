"""All that it takes to rebuild a model, except its weights. Run folders and model files hold it."""

import dataclasses
import json
from typing import Self

from ml_collections import ConfigDict

from capsjax.data.images import Preprocessing
from capsjax.errors import InputError
from capsjax.training.config import complete, flatten

FORMAT_VERSION = 1

# These may change when a run resumes, since they only say where it runs and how often it writes.
_FREE_KEYS = (
    *("checkpoint_every_steps", "log_every_steps", "dtype", "remat", "memory_gib"),
    *("data.source", "data.stream"),
)


@dataclasses.dataclass(frozen=True)
class Description:
    config: ConfigDict
    class_names: tuple[str, ...]
    task: str
    preprocessing: Preprocessing
    data_fingerprint: str

    @classmethod
    def from_json(cls, text: str | bytes, origin: object) -> Self:
        try:
            saved = json.loads(text)
            if (version := saved.pop("format_version")) > FORMAT_VERSION:
                raise InputError(
                    f"{origin} has format {version}, and this capsjax reads up to "
                    f"{FORMAT_VERSION}. Upgrade capsjax."
                )
            class_names, task = tuple(saved.pop("class_names")), saved.pop("task")
            scaling, fingerprint = saved.pop("preprocessing"), saved.pop("data_fingerprint")
            scaling = {key: tuple(x) if isinstance(x, list) else x for key, x in scaling.items()}
            preprocessing = Preprocessing(**scaling)
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError):
            raise InputError(f"{origin} is damaged, or not written by capsjax.") from None
        return cls(complete(saved), class_names, task, preprocessing, fingerprint)

    def to_json(self) -> str:
        record = {"format_version": FORMAT_VERSION, **self.config.to_dict()}
        record |= {"class_names": self.class_names, "task": self.task}
        record["preprocessing"] = dataclasses.asdict(self.preprocessing)
        return json.dumps(record | {"data_fingerprint": self.data_fingerprint}, indent=2)

    def difference(self, other: "Description") -> str | None:
        """How this run differs from another, if it does."""
        if (self.data_fingerprint, self.class_names) != (other.data_fingerprint, other.class_names):
            return f"it has other data, from {self.config.data.source}"
        ours, theirs = flatten(self.config), flatten(other.config)
        for key in ("model.name", *ours):
            if key not in _FREE_KEYS and ours[key] != theirs.get(key):
                return f"its {key} is {ours[key]!r}, not {theirs.get(key)!r}"
        return None

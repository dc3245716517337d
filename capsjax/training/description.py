"""All that it takes to rebuild a model, except its weights. Run folders and model files hold it."""

import dataclasses
import hashlib
import json
from typing import Any, Self

from ml_collections import ConfigDict

from capsjax.data.dataset import TASKS
from capsjax.data.images import Preprocessing
from capsjax.data.names import plain
from capsjax.data.pictures import Decoding
from capsjax.errors import InputError
from capsjax.training.config import complete, flatten

FORMAT_VERSION = 2

# These may change when a run resumes, since they only say where it runs and how often it writes.
# The digest leaves them out, so changing this list changes the format.
_FREE_KEYS = (
    *("checkpoint_every_steps", "log_every_steps", "dtype", "remat", "memory_gib"),
    *("routing_form", "data.source", "data.stream"),
)


@dataclasses.dataclass(frozen=True)
class Description:
    config: ConfigDict
    class_names: tuple[str, ...]
    task: str
    preprocessing: Preprocessing
    data_fingerprint: str
    decoding: Decoding = Decoding.DRAFT

    @classmethod
    def from_json(cls, text: str | bytes, origin: object) -> Self:
        try:
            return cls._from_record(_checked(json.loads(text)))
        except InputError as error:
            raise InputError(f"{origin} cannot be used. {error}") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{origin} is damaged, or not written by capsjax.") from None

    @classmethod
    def _from_record(cls, saved: dict[str, Any]) -> Self:
        class_names, task = tuple(saved.pop("class_names")), saved.pop("task")
        scaling, fingerprint = saved.pop("preprocessing"), saved.pop("data_fingerprint")
        scaling = {key: tuple(x) if isinstance(x, list) else x for key, x in scaling.items()}
        preprocessing, decoding = Preprocessing(**scaling), Decoding(saved.pop("decoding"))
        if task not in TASKS.values() or not preprocessing.is_usable():
            raise ValueError
        return cls(complete(saved), class_names, task, preprocessing, fingerprint, decoding)

    def to_json(self) -> str:
        record = {"format_version": FORMAT_VERSION, **self.config.to_dict()}
        record |= {"class_names": self.class_names, "class_order": self.class_names}
        record["task"] = self.task
        record["preprocessing"] = dataclasses.asdict(self.preprocessing)
        record |= {"data_fingerprint": self.data_fingerprint, "decoding": self.decoding}
        return json.dumps(record | {"digest": _digest(record)}, indent=2)

    def difference(self, other: "Description") -> str | None:
        """How this run differs from another, if it does."""
        if (self.data_fingerprint, self.class_names) != (other.data_fingerprint, other.class_names):
            return f"it has other data, from {self.config.data.source}"
        ours, theirs = flatten(self.config), flatten(other.config)
        for key in ("model.name", *ours):
            if key not in _FREE_KEYS and ours[key] != theirs.get(key):
                return f"its {key} is {ours[key]!r}, not {theirs.get(key)!r}"
        return None


def _checked(saved: dict[str, Any]) -> dict[str, Any]:
    """A stored record in today's format, without its version and digest."""
    version, digest = saved["format_version"], saved.pop("digest", None)
    if version > FORMAT_VERSION:
        raise InputError(
            f"It has format {version}, and this capsjax reads up to {FORMAT_VERSION}. "
            "Upgrade capsjax."
        )
    if version == 1 and digest is None:
        saved["decoding"] = Decoding.EXACT
    elif digest != _digest(saved) or not _keeps_order(
        saved["class_names"], saved.pop("class_order")
    ):
        raise InputError(
            "It was edited or damaged after it was written, and may not describe its weights. Put "
            "it back as it was. For other settings, start a new run."
        )
    del saved["format_version"]
    return saved


def _keeps_order(names: list[str], written: list[str]) -> bool:
    """A user may rename classes, but not give one the name of another."""
    known = set(map(plain, written))
    renamed = [new for new, old in zip(names, written, strict=False) if plain(new) != plain(old)]
    return len(set(names)) == len(names) == len(written) and known.isdisjoint(map(plain, renamed))


def _digest(record: dict[str, Any]) -> str:
    free = {*_FREE_KEYS, "class_names"}
    fixed = {key: x for key, x in flatten(record).items() if key not in free}
    return hashlib.sha256(json.dumps(fixed, sort_keys=True).encode()).hexdigest()

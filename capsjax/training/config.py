"""Configs: their keys and defaults, finding one by name, and checking one."""

import ast
import difflib
import math
import numbers
import os
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from capsjax.errors import InputError, look_up, require_count, require_one_of
from capsjax.files import local_path
from capsjax.models.registry import default_options
from capsjax.ops.forms import ROUTING_FORMS

# docs/training.md explains each key. The model's options come from its class.
_DEFAULTS: dict[str, Any] = {
    "seed": 0,
    "batch_size": 64,
    "epochs": 10.0,
    "steps": None,
    "min_steps": 1,
    "checkpoint_every_steps": 500,
    "log_every_steps": 20,
    "dtype": "auto",
    "routing_form": "auto",
    "accumulation": 1,
    "remat": False,
    "memory_gib": 0.0,
    "init_from": "",
    "data.source": "shapes",
    "data.validation_fraction": 0.04,
    "data.standardize": True,
    "data.image_size": None,
    "data.channels": None,
    "data.group": "",
    "data.skip_unreadable": False,
    "data.stream": None,
    "augment.shift": 0.0,
    "augment.zoom": 0.0,
    "augment.flip": False,
    "model.name": "rescaps",
    "loss.name": "margin",
    "loss.label_smoothing": 0.0,
    "loss.reconstruction_weight": 0.4,
    "loss.hard_phase": False,
    "loss.balanced": False,
    "loss.class_weights": (),
    "optimizer.name": "adam",
    "optimizer.learning_rate": 1e-3,
    "optimizer.bias_rate_factor": 1.0,
    "optimizer.muon_rate_factor": 25.0,
    "optimizer.weight_decay": 0.0,
    "optimizer.clip_norm": 0.0,
    "optimizer.schedule": "linear",
    "optimizer.warmup": 0.0,
}
_CHOICES = {
    "dtype": ("auto", "float32", "bfloat16"),
    "routing_form": ("auto", *ROUTING_FORMS),
    "loss.name": ("margin", "cross_entropy", "spread"),
    "optimizer.name": ("adam", "muon"),
    "optimizer.schedule": ("linear", "halving"),
}
# None leaves these to the run to decide. Otherwise they have the type of the value here.
_OPEN = {
    **dict.fromkeys(("steps", "batch_size", "accumulation", "data.image_size", "data.channels"), 0),
    **dict.fromkeys(("data.stream", "augment.flip"), False),
}
_OPEN_IN_RESCAPS = {"model.types": 0, "model.stem_channels": 0}
_COUNTS = (
    *("steps", "batch_size", "accumulation", "data.image_size", "data.channels"),
    *("checkpoint_every_steps", "log_every_steps", "min_steps"),
)
_FRACTIONS = (
    "data.validation_fraction",
    "augment.shift",
    "augment.zoom",
    "loss.label_smoothing",
    "optimizer.warmup",
)
_LARGEST_COUNT, _LARGEST_SEED = 2**31 - 1, 2**63 - 1  # What JAX takes.


def _config_files() -> dict[str, Path]:
    """A wheel holds `configs/` inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def get_config(
    name_or_path: str | os.PathLike[str] | None = None, *, model: str | None = None
) -> ConfigDict:
    """A config by its name, or from a Python file that defines `get_config()`, or the defaults.

    `model` replaces the config's model by that one, with its default options.
    """
    config = complete({}) if name_or_path is None else _read(name_or_path)
    if model in (None, config.model.name):
        return config
    return complete(config.to_dict() | {"model": {"name": model}})


def _read(name_or_path: str | os.PathLike[str]) -> ConfigDict:
    path = local_path(name_or_path)
    if path.suffix.lower() != ".py":
        path = look_up(_config_files(), str(name_or_path), "config")
    if not path.is_file():
        names = ", ".join(_config_files())
        raise InputError(f"There is no file {path}. Give a config file or one of: {names}.")
    make = runpy.run_path(str(path)).get("get_config")
    if not callable(make) or not isinstance(config := make(), ConfigDict | Mapping):
        raise InputError(f"{path} must define get_config(), which returns a config.")
    return complete(config)


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """The values by dotted keys, such as "model.rule"."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat |= {f"{key}.{inner}": x for inner, x in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def complete(config: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """A checked copy with every key. The config given may be nested, dotted, or partial."""
    given = flatten(config)
    options = default_options(given.get("model.name", _DEFAULTS["model.name"]))
    values = _DEFAULTS | {f"model.{name}": default for name, default in options.items()}
    may_be_open = _OPEN | (_OPEN_IN_RESCAPS if "model.largest_map" in values else {})
    for key, value in given.items():
        if key not in values:
            closest = difflib.get_close_matches(key, values, n=1, cutoff=0)[0]
            raise InputError(f"There is no config key {key!r}. The closest is {closest!r}.")
        is_open = value is None and key in may_be_open
        values[key] = None if is_open else _convert(key, value, may_be_open.get(key, values[key]))
    _check_ranges(values)
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return ConfigDict(nested, type_safe=False).lock()


def override(config: ConfigDict, texts: Mapping[str, str]) -> ConfigDict:
    """A copy with values as typed on a command line, by dotted keys."""
    values = flatten(config)
    for key, text in texts.items():
        try:
            is_text = isinstance(values.get(key), str)
            values[key] = text if is_text else ast.literal_eval(text.strip().capitalize())
        except (ValueError, SyntaxError):
            values[key] = text
    return complete(values)


def total_steps(config: ConfigDict, steps_per_epoch: int) -> int:
    if not config.steps and config.epochs * steps_per_epoch > _LARGEST_COUNT:
        raise InputError(
            f"{config.epochs:g} epochs are over the limit of {_LARGEST_COUNT:,} steps."
        )
    return config.steps or max(math.ceil(config.epochs * steps_per_epoch), config.min_steps)


def _convert(key: str, value: Any, like: Any) -> Any:
    """The value in the plain type of its default, so that it survives JSON unchanged."""
    if isinstance(like, tuple):
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(key, item, like[0] if like else 0.0) for item in items)
    is_number = isinstance(value, numbers.Real) and 0 <= value <= sys.float_info.max  # type: ignore[operator]
    fits, expected = {
        str: (isinstance(value, str | os.PathLike), "text"),
        bool: (is_number and value in (0, 1), "true or false"),
        int: (is_number and value == int(value), "a whole number, 0 or more"),
        float: (is_number, "a number, 0 or more"),
    }[type(like)]
    if not fits:
        raise InputError(f"{key} must be {expected}, not {value!r}.")
    if type(like) is int and value > (
        largest := _LARGEST_SEED if key == "seed" else _LARGEST_COUNT
    ):
        raise InputError(f"{key} must be at most {largest:,}, not {value!r}.")
    return type(like)(value)


def _check_ranges(values: Mapping[str, Any]) -> None:
    require_count(**{key: values[key] for key in _COUNTS if values[key] is not None})
    if values["data.channels"] not in (None, 1, 3) and not values["init_from"]:
        raise InputError("data.channels must be 1 or 3.")
    if not (values["steps"] or values["epochs"]):
        raise InputError("epochs must be more than 0.")
    for key, choices in _CHOICES.items():
        require_one_of(choices, values[key], key)
    for key in _FRACTIONS:
        if values[key] >= 1:
            raise InputError(f"{key} is a fraction and must be below 1, not {values[key]}.")

"""From a config to typed settings, and back."""

import ast
import contextlib
import difflib
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import pydantic
from ml_collections import ConfigDict

from capsjax.errors import InputError
from capsjax.models.registry import get_model_class
from capsjax.settings.keys import Settings, Trait, declarations, keys_with
from capsjax.settings.model_options import ModelSettings, options_of
from capsjax.settings.values import as_plain, explained

DEFAULT_MODEL = "rescaps"

Config: TypeAlias = ConfigDict | Mapping[str, Any]


def parse(config: Config) -> Settings:
    """Checks a config, which may be nested, dotted or partial, and fills in the defaults."""
    given = {key: as_plain(value) for key, value in flatten(config).items()}
    name = str(given.pop("model.name", DEFAULT_MODEL))
    model_class = get_model_class(name)
    known = [key for key, _ in declarations()] + [f"model.{x}" for x in options_of(model_class)]
    for key in given:
        _require_known(key, ["model.name", *known])
    may_be_open = keys_with(Trait.DECIDED_BY_RUN)
    fields = model_class.fields_for_examples(1) | model_class.fields_for_sides([1])
    may_be_open += [f"model.{field}" for field in fields]
    undecided = {key for key in may_be_open if key in given and given[key] is None}
    sections = nest({key: value for key, value in given.items() if key not in undecided})
    sections["model"] = ModelSettings.read(name, sections.get("model", {}))
    try:
        return Settings(**sections, undecided=frozenset(undecided))
    except pydantic.ValidationError as error:
        raise explained(error) from None


def values_of(settings: Settings) -> dict[str, Any]:
    """Every key's value, by its dotted name. One that is left to the run is None."""
    model = {"name": settings.model.name, **settings.model.options}
    return flatten(settings.model_dump() | {"model": model}) | dict.fromkeys(settings.undecided)


def as_config(settings: Settings) -> ConfigDict:
    return ConfigDict(nest(values_of(settings)), type_safe=False).lock()


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """A checked copy with other values, by their dotted keys."""
    return parse(values_of(settings) | dict(changes))


def with_model(settings: Settings, name: str, /, **options: Any) -> Settings:
    """A copy with another model, which has these options and otherwise its defaults."""
    return parse(nest(values_of(settings)) | {"model": {"name": name, **options}})


def overridden(settings: Settings, texts: Mapping[str, str]) -> Settings:
    """A copy with values as they are typed on a command line."""
    before = values_of(settings)
    typed = {key: x for key, x in texts.items() if not isinstance(before.get(key), str)}
    return changed(settings, dict(texts) | {key: _literal(x) for key, x in typed.items()})


def flatten(config: Config) -> dict[str, Any]:
    """The values by dotted keys, such as "model.rule". A key's own value may be a dictionary."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping) and "." not in key:
            flat |= {f"{key}.{name}": x for name, x in value.items()}
        else:
            flat[key] = value
    return flat


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `flatten`."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        place = nested.setdefault(section, {}) if section else nested
        place[name] = value
    return nested


def _require_known(key: str, known: Collection[str]) -> None:
    if key not in known:
        [closest] = difflib.get_close_matches(key, known, n=1, cutoff=0)
        raise InputError(f"There is no config key {key!r}. The closest is {closest!r}.")


def _literal(text: str) -> Any:
    """What Python would read, also from true and none. Anything else stays text."""
    for spelling in (text.strip(), text.strip().capitalize()):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return ast.literal_eval(spelling)
    return text

"""The config keys under "model", which are the fields of the model's class."""

import contextlib
import dataclasses
import enum
import math
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import pydantic

from capsjax.errors import InputError, require_one_of
from capsjax.models.contract import Model
from capsjax.models.registry import create_model, fields_of, get_model_class, missing_routing_fields
from capsjax.settings.values import LARGEST_COUNT, as_items, as_plain, explained, is_storable

_ACTIVATIONS = "relu relu6 leaky_relu gelu silu elu selu celu mish softplus sigmoid tanh"
# A config is stored as JSON, and never imports anything. So it holds these by their names.
_NAMED_OBJECTS: tuple[dict[str, Any], ...] = (
    {name: getattr(jax.nn, name) for name in _ACTIVATIONS.split()},
    {name: getattr(jnp, name) for name in ("float32", "bfloat16", "float16")},
)
_LENIENT = pydantic.ConfigDict(coerce_numbers_to_str=True)


@dataclasses.dataclass(frozen=True)
class Option:
    """A field with a value that JSON can hold. If the field has no default, the config has None."""

    default: Any
    adapter: pydantic.TypeAdapter
    is_required: bool = False

    def read(self, key: str, given: Any) -> Any:
        """The value as a config holds it."""
        if given == self.default and type(given) is type(self.default):
            return given
        value = as_plain(self._validated(key, given))
        if not is_storable(value):
            raise InputError(f"{key} cannot be {given!r}, since a run stores its config as JSON.")
        for number in jax.tree.leaves(value):
            if isinstance(number, float) and not math.isfinite(number):
                raise InputError(f"{key} must be a number, not {given!r}.")
            if isinstance(number, int) and abs(number) > LARGEST_COUNT:
                raise InputError(f"{key} must be at most {LARGEST_COUNT:,}, not {given!r}.")
        return value

    def for_the_model(self, key: str, value: Any) -> Any:
        if value is None and self.is_required:
            raise InputError(f"{key} has no default. Set it, as in --config.{key}=VALUE.")
        return value

    def _validated(self, key: str, given: Any) -> Any:
        try:
            return self.adapter.validate_python(given)
        except pydantic.ValidationError as error:
            with contextlib.suppress(pydantic.ValidationError):
                return self.adapter.validate_python(as_items(given))
            raise explained(error, key) from None


@dataclasses.dataclass(frozen=True)
class NamedOption:
    """A field that holds an object, such as a function. The config has its name."""

    default: str
    objects: Mapping[str, Any]

    def read(self, key: str, given: Any) -> str:
        name = _name_among(self.objects, given) or given
        if len(self.objects) == 1 and name != self.default:
            raise InputError(f"{key} holds an object that a run cannot store. Set it in the class.")
        require_one_of(list(self.objects), name, key)
        return name

    def for_the_model(self, key: str, value: str) -> Any:
        return self.objects[value]


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    """A model's name, and the value of each of its options as a config holds it."""

    name: str
    options: Mapping[str, Any]

    @classmethod
    def read(cls, name: str, given: Mapping[str, Any]) -> "ModelSettings":
        options = options_of(get_model_class(name))
        values = {key: option.default for key, option in options.items()}
        values |= {key: options[key].read(f"model.{key}", x) for key, x in given.items()}
        return cls(name, values)

    @property
    def model_class(self) -> type[Model]:
        return get_model_class(self.name)

    def build(self, task: str, num_classes: int, **fields: Any) -> Model:
        for key, option in options_of(self.model_class).items():
            fields[key] = option.for_the_model(f"model.{key}", self.options[key])
        fields |= self.model_class.fields_for_task(task)
        fields |= self.model_class.fields_for_classes(num_classes)
        return create_model(self.name, num_classes, **fields)


def options_of(model_class: type[Model]) -> dict[str, Option | NamedOption]:
    """The fields that a config may set. The others follow from the data and the hardware."""
    set_by_the_run = {"num_classes", *fields_of(Model)}
    set_by_the_run |= model_class.fields_for_task(model_class.tasks[0]).keys()
    set_by_the_run |= model_class.fields_for_classes(2).keys()
    options = {
        name: _option_for(field, model_class)
        for name, field in fields_of(model_class).items()
        if name not in set_by_the_run
    }
    for name in missing_routing_fields(model_class):
        kind: Any = str | None if name == "rule" else int | None
        options[name] = Option(None, pydantic.TypeAdapter(kind))
    return options


def _option_for(field: dataclasses.Field, model_class: type[Model]) -> Option | NamedOption:
    adapter = _adapter_for(field, model_class)
    if field.default_factory is not dataclasses.MISSING:
        default = field.default_factory()
    elif (default := field.default) is dataclasses.MISSING:
        return Option(None, adapter, is_required=True)
    if not is_storable(plain := as_plain(default)):
        return _named_option(default)
    with contextlib.suppress(pydantic.ValidationError):
        if plain is None or as_plain(adapter.validate_python(plain)) == plain:
            return Option(plain, adapter)
    return Option(plain, pydantic.TypeAdapter(Any))  # The annotation does not fit the default.


def _adapter_for(field: dataclasses.Field, model_class: type[Model]) -> pydantic.TypeAdapter:
    """One that checks a value against the field's annotation, if Pydantic understands that."""
    annotated = types.SimpleNamespace(__annotations__={"field": field.type})
    names = getattr(sys.modules.get(model_class.__module__), "__dict__", {})
    try:
        hint = typing.get_type_hints(annotated, names, include_extras=True)["field"]
        return pydantic.TypeAdapter(hint, config=_LENIENT)
    except (NameError, TypeError, pydantic.PydanticUserError):
        return pydantic.TypeAdapter(Any)


def _named_option(default: Any) -> NamedOption:
    members = [type(default).__members__] if isinstance(default, enum.Enum) else []
    for objects in (*members, *_NAMED_OBJECTS):
        if name := _name_among(objects, default):
            return NamedOption(name, objects)
    return NamedOption("default", {"default": default})


def _name_among(objects: Mapping[str, Any], value: Any) -> str | None:
    return next((name for name, x in objects.items() if x is value), None)

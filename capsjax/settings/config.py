"""Finding a config by its name or its file."""

import runpy
from collections.abc import Mapping
from pathlib import Path

from ml_collections import ConfigDict

from capsjax.errors import InputError, look_up
from capsjax.files import PathLike, local_path
from capsjax.models.registry import list_models
from capsjax.settings.keys import Settings
from capsjax.settings.parsing import DEFAULT_MODEL, as_config, parse, with_model


def get_config(name_or_path: PathLike | None = None, *, model: str | None = None) -> ConfigDict:
    """A config to change and to train with.

    Args:
        name_or_path: a name such as "demo" or "cifar10", a model's name, or a Python file that
            defines `get_config()`. A model of your own gets the recipe for your own images. With
            None, every key has its default.
        model: replaces the config's model by this one, with its default options.

    Returns:
        A config with every key. It refuses keys that it does not have.

    Example:
        >>> import capsjax
        >>> config = capsjax.get_config("demo")
        >>> config.model.rule = "optim"
        >>> config.batch_size
        32
    """
    return as_config(read_settings(name_or_path, model))


def read_settings(name_or_path: PathLike | None, model: str | None = None) -> Settings:
    settings = parse({}) if name_or_path is None else _read(name_or_path)
    return settings if model in (None, settings.model.name) else with_model(settings, str(model))


def _read(name_or_path: PathLike) -> Settings:
    path, files = local_path(name_or_path), _config_files()
    if path.suffix.lower() != ".py":
        if (name := str(name_or_path)) not in files and name in list_models():
            return read_settings(DEFAULT_MODEL, model=name)
        path = look_up(files, name, "config")
    if not path.is_file():
        raise InputError(
            f"There is no file {path}. Give a config file or one of: {', '.join(files)}."
        )
    make = runpy.run_path(str(path)).get("get_config")
    if not callable(make) or not isinstance(config := make(), ConfigDict | Mapping):
        raise InputError(f"{path} must define get_config(), which returns a config.")
    return parse(config)


def _config_files() -> dict[str, Path]:
    """A wheel holds `configs/` inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}

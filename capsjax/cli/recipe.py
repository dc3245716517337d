"""The flags that say what to train, which `train`, `compare` and `inspect` share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from capsjax.cli import reading
from capsjax.errors import InputError
from capsjax.files import short_name
from capsjax.models.backbones.published import DEFAULT_BACKBONE
from capsjax.models.on_backbone import OnBackbone
from capsjax.models.registry import get_model_class
from capsjax.settings import manual
from capsjax.settings.config import read_settings
from capsjax.settings.keys import Data, Settings
from capsjax.settings.parsing import overridden, parse, values_of, with_model

_OVERRIDE = "--config."
_ON_A_BACKBONE = "backbone_caps"
FLAGS = {
    "data": "data.source",
    **{flag: f"data.{flag}" for flag in reading.FLAGS},
    "skip_unreadable": "data.skip_unreadable",
    "init": "init_from",
    "backbone": "model.backbone",
    "folds": "data.folds",
    "patience": "patience",
    "steps": "steps",
    "epochs": "epochs",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = (
        "Set any config key with --config.KEY=VALUE. Each field of the model's class is\n"
        "one, as in --config.model.rule=optim. The others are:\n\n" + manual.as_text()
    )
    add = parser.add_argument
    add("--config", help="a config file, or a name such as demo or cifar10")
    add(
        "--data",
        help="class folders, images or scans with masks, signals, a list, an archive or a name",
    )
    add("--model", help="a model, with its own recipe unless --config is given")
    add("--skip-unreadable", action="store_true", default=None, help="leave out broken images")
    reading.add_arguments(parser, for_training=True)


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backbone",
        nargs="?",
        const=DEFAULT_BACKBONE,
        metavar="NAME",
        help=f"a pretrained body: a Hugging Face name or a folder (alone: {DEFAULT_BACKBONE})",
    )
    parser.add_argument("--folds", type=int, metavar="K", help="cross-validate, with K folds")
    parser.add_argument(
        "--patience", type=int, metavar="N", help="stop after N validations that are no better"
    )
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--steps", type=int, help="the length of the run; rescales the schedule")
    length.add_argument("--epochs", type=float, help="the same, in passes over the data")


def split_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out `--config.KEY=VALUE` and `--config.KEY VALUE`, whose keys argparse cannot know."""
    rest, overrides, remaining = [], {}, iter(arguments)
    for argument in remaining:
        if not argument.startswith(_OVERRIDE):
            rest.append(argument)
            continue
        key, equals, text = argument.removeprefix(_OVERRIDE).partition("=")
        overrides[key] = text if equals else next(remaining, "--")
        if overrides[key].startswith("--"):
            raise InputError(f"{argument} needs a value, as in {argument}=VALUE.")
    return rest, overrides


def data_named(options: argparse.Namespace) -> str | None:
    return str(options.data or options.images or "") or None


def named(options: argparse.Namespace) -> str | None:
    """The recipe that the flags ask for, if any."""
    on_a_backbone = options.backbone is not None and data_named(options)
    return options.config or options.model or (_ON_A_BACKBONE if on_a_backbone else None)


def run_name(options: argparse.Namespace, *names: str | None) -> str:
    """With the backbone and the folds, so that a run without them can lie beside it."""
    backbone = options.backbone and Path(options.backbone).name
    folds = f"{options.folds}_folds" if options.folds else None
    return "_".join(short_name(name) for name in (backbone, *names, folds) if name)


def data_asked_for(options: argparse.Namespace) -> Data:
    """Before there is a recipe, which follows from the data's task. Other flags are checked too."""
    changes = _changes(options) | options.overrides
    settings = overridden(
        parse({}), {k: x for k, x in changes.items() if not k.startswith("model.")}
    )
    _refuse_contradictions(options, values_of(settings))
    return settings.data


def configure(options: argparse.Namespace, recipe: str | Settings) -> Settings:
    """The recipe, changed by the flags that the command has and was given."""
    model = options.overrides.get("model.name", options.model)
    if model and recipe == model:
        get_model_class(model)  # Or its name would be refused as that of a config.
    changes = _changes(options)
    settings = read_settings(recipe, model) if isinstance(recipe, str) else recipe
    if "model.backbone" in changes and not issubclass(settings.model.model_class, OnBackbone):
        settings = _on_a_backbone(settings, model)
    settings = overridden(settings, changes | options.overrides)
    _refuse_contradictions(options, values_of(settings))
    return settings


def _changes(options: argparse.Namespace) -> dict[str, str]:
    changes: dict[str, str] = {}
    if getattr(options, "epochs", None) is not None or "epochs" in options.overrides:
        changes |= {"steps": "None", "min_steps": "1"}
    flags = {key: getattr(options, flag, None) for flag, key in FLAGS.items()}
    changes |= {key: str(value) for key, value in flags.items() if value is not None}
    return changes


def _on_a_backbone(settings: Settings, model: str | None) -> Settings:
    """A config for another model keeps all but that."""
    if model:
        raise InputError(
            f"{model} has no pretrained body. Leave out --backbone, or else --model, which may "
            "also be backbone_linear."
        )
    return with_model(settings, _ON_A_BACKBONE, frozen=None, size=None)


def _refuse_contradictions(options: argparse.Namespace, values: dict[str, Any]) -> None:
    """A flag and a `--config.KEY` that disagree, of which one would be ignored."""
    for flag, key in (FLAGS | {"model": "model.name"}).items():
        if (value := getattr(options, flag, None)) is not None and value != values[key]:
            raise InputError(
                f"--{flag.replace('_', '-')} and --config.{key} set the same thing, to {value!r} "
                f"and {values[key]!r}. Give one of them."
            )
    if getattr(options, "epochs", None) is not None and values["steps"]:
        raise InputError("--epochs and --config.steps both set the run's length. Give one of them.")

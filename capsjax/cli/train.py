"""Train a model, or resume its run."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

import capsjax
from capsjax.cli import hosts
from capsjax.errors import InputError, require_one_of
from capsjax.files import local_path
from capsjax.models.registry import segments

if TYPE_CHECKING:
    from capsjax.training.description import Description

_OVERRIDE = "--config."
_FLAGS = {
    "data": "data.source",
    "group": "data.group",
    "skip_unreadable": "data.skip_unreadable",
    "init": "init_from",
    "steps": "steps",
    "epochs": "epochs",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument("--init", help="a model to fine-tune: a run folder, a file, or cifar10")
    parser.add_argument(
        "--workdir", help="the run's folder (default: under runs/); alone, resumes it"
    )
    hosts.add_arguments(parser)


def add_recipe_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Set any config key with --config.KEY=VALUE, as in --config.model.rule=optim."
    add = parser.add_argument
    add("--config", help="a config file, or a name such as demo or cifar10")
    add("--data", help="class folders, images with masks, a CSV list, an .npz, or a TFDS name")
    add("--model", help="a model, with its own recipe unless --config is given")
    add("--group", help="what must stay in one split: a column, folder, or a pattern in the paths")
    add("--skip-unreadable", action="store_true", default=None, help="leave out broken images")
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


def run(options: argparse.Namespace) -> None:
    from capsjax.data.sources import load_dataset, reading_of
    from capsjax.training import fine_tuning

    recipe = options.config or options.model
    if not (recipe or options.data):
        recipe = _saved_config(options.workdir)
    names = [options.config] if options.config else [options.model, options.data]
    default = Path("runs", "_".join(local_path(name).resolve().stem for name in names if name))
    workdir = local_path(options.workdir or default)
    hosts.join(options)
    config, dataset = configure(options, recipe or "rescaps"), None
    if config.init_from:
        parent = _parent(config.init_from, workdir)
        name = parent.config.model.name
        if not recipe and (options.init or segments(name)):
            config = configure(options, name)
        fine_tuning.require_same_model(
            parent, _asked_of_the_model(options, config), config.init_from
        )
    elif not recipe:
        dataset = load_dataset(config.data.source, reading_of(config.data))
        config = configure(options, "segcaps") if dataset.task == "masks" else config
    capsjax.train_and_evaluate(config, workdir, dataset)


def _parent(origin: str, workdir: Path) -> "Description":
    """The model to fine-tune. A run that has started describes it too, and may have outlived it."""
    from capsjax.training.run_folder import RunFolder
    from capsjax.training.saved_model import read_description

    earlier = RunFolder(workdir).leaders_description()
    if earlier and earlier.config.init_from == origin:
        return earlier
    return read_description(local_path(origin))


def _asked_of_the_model(options: argparse.Namespace, config: ConfigDict) -> dict[str, Any]:
    keys = ["name"] if options.model else []
    keys += [key.removeprefix("model.") for key in options.overrides if key.startswith("model.")]
    return {key: config.model[key] for key in keys}


def _saved_config(workdir: str | None) -> ConfigDict:
    from capsjax.training.run_folder import RunFolder

    if workdir and (earlier := RunFolder(local_path(workdir)).description()):
        return earlier.config
    raise InputError("Say what to train, with --config or --data. Try --config=demo.")


def configure(options: argparse.Namespace, recipe: str | ConfigDict) -> ConfigDict:
    """The recipe, changed by the flags that the command has and was given."""
    from capsjax.training.config import flatten, override

    model = options.overrides.get("model.name", options.model)
    if model:
        require_one_of(capsjax.list_models(), model, "model")
    changes: dict[str, str] = {}
    if options.epochs is not None or "epochs" in options.overrides:
        changes |= {"steps": "None", "min_steps": "1"}
    flags = {key: getattr(options, flag, None) for flag, key in _FLAGS.items()}
    changes |= {key: str(value) for key, value in flags.items() if value is not None}
    config = capsjax.get_config(recipe, model=model) if isinstance(recipe, str) else recipe
    configured = override(config, changes | options.overrides)
    _refuse_contradictions(options, flatten(configured))
    return configured


def _refuse_contradictions(options: argparse.Namespace, values: dict[str, Any]) -> None:
    """A flag and a `--config.KEY` that disagree, of which one would be ignored."""
    for flag, key in (_FLAGS | {"model": "model.name"}).items():
        if (value := getattr(options, flag, None)) is not None and value != values[key]:
            raise InputError(
                f"--{flag.replace('_', '-')} and --config.{key} set the same thing, to {value!r} "
                f"and {values[key]!r}. Give one of them."
            )
    if options.epochs is not None and values["steps"]:
        raise InputError("--epochs and --config.steps both set the run's length. Give one of them.")

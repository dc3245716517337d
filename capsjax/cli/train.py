"""Train a model, or resume its run."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

import capsjax
from capsjax.cli import hosts
from capsjax.errors import InputError, require_one_of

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

    if options.init and (options.model or any(x.startswith("model.") for x in options.overrides)):
        raise InputError("--init brings its own model. Leave out --model and --config.model.KEY.")
    recipe = options.config or options.model
    if not (recipe or options.data):
        recipe = _saved_config(options.workdir)
    hosts.join(options)
    if options.init and not recipe:
        recipe = capsjax.load(options.init).config.model.name
    config, dataset = configure(options, recipe or "rescaps"), None
    if not recipe:
        dataset = load_dataset(config.data.source, reading_of(config.data))
        config = configure(options, "segcaps") if dataset.task == "masks" else config
    names = [options.config] if options.config else [options.model, options.data]
    workdir = Path("runs", "_".join(Path(name).resolve().stem for name in names if name))
    capsjax.train_and_evaluate(config, options.workdir or workdir, dataset)


def _saved_config(workdir: str | None) -> ConfigDict:
    from capsjax.training.run_folder import RunFolder

    if workdir and (earlier := RunFolder(Path(workdir).expanduser()).description()):
        return earlier.config
    raise InputError("Say what to train, with --config or --data. Try --config=demo.")


def configure(options: argparse.Namespace, recipe: str | ConfigDict) -> ConfigDict:
    """The recipe, changed by the flags that the command has and was given."""
    from capsjax.training.config import override

    model = options.overrides.get("model.name", options.model)
    if model:
        require_one_of(capsjax.list_models(), model, "model")
    changes: dict[str, str] = {}
    if options.epochs is not None or "epochs" in options.overrides:
        changes |= {"steps": "None", "min_steps": "1"}
    flags = {key: getattr(options, flag, None) for flag, key in _FLAGS.items()}
    changes |= {key: str(value) for key, value in flags.items() if value is not None}
    config = capsjax.get_config(recipe, model=model) if isinstance(recipe, str) else recipe
    return override(config, changes | options.overrides)

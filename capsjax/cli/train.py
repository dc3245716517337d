"""Train a model, or resume its run."""

import argparse
from pathlib import Path

from capsjax.cli import hosts, recipe
from capsjax.data.reading import Reading
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.runs.description import Description
from capsjax.runs.folder import RunFolder
from capsjax.settings.keys import Settings
from capsjax.settings.parsing import DEFAULT_MODEL, values_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    recipe.add_arguments(parser)
    recipe.add_training_arguments(parser)
    parser.add_argument(
        "--init",
        help="a model to fine-tune: a run folder, a file, or cifar10; alone, a run to train longer",
    )
    parser.add_argument(
        "--workdir", help="the run's folder (default: under runs/); alone, resumes it"
    )
    hosts.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from capsjax.training.preparation import Preparer
    from capsjax.training.run import train

    named: str | Settings | None = recipe.named(options)
    if not (named or recipe.data_named(options)):
        named = _saved_settings(options)
    folder = RunFolder(local_path(options.workdir or _usual_workdir(options)))
    hosts.join(options)
    if options.init and local_path(options.init).resolve() == folder.path.resolve():
        raise InputError("--init and --workdir name one folder. Give the new run another.")
    if options.init and not named:
        named = _parent(options.init, folder).settings.model.name
    if named or options.overrides.get("init_from"):
        settings = recipe.configure(options, named or DEFAULT_MODEL)
        if settings.init_from:
            settings = _for_fine_tuning(options, settings, folder, has_recipe=bool(named))
        preparer = Preparer(settings.data.source)
    else:
        preparer = Preparer((data := recipe.data_asked_for(options)).source)
        settings = recipe.configure(options, preparer.load(Reading.of(data)).recipe)
    train(settings, preparer, folder)


def _saved_settings(options: argparse.Namespace) -> Settings:
    """Those of the run to resume, or else of the one to train for longer."""
    if options.workdir and (earlier := RunFolder(local_path(options.workdir)).description()):
        return earlier.settings
    if options.init and (parent := RunFolder(local_path(options.init)).description()):
        return parent.settings
    raise InputError("Say what to train, with --config or --data. Try --config=demo.")


def _usual_workdir(options: argparse.Namespace) -> Path:
    names = [options.config] if options.config else [options.model, recipe.data_named(options)]
    if options.init and not any(names):
        return Path("runs", f"{local_path(options.init).resolve().name}_longer")
    return Path("runs", recipe.run_name(options, *names))


def _parent(origin: str, folder: RunFolder) -> Description:
    from capsjax.training import fine_tuning

    started = folder.started()
    return fine_tuning.find_parent(origin, started.description if started else None)


def _for_fine_tuning(
    options: argparse.Namespace, settings: Settings, folder: RunFolder, has_recipe: bool
) -> Settings:
    """With the recipe of the parent's model, if none is named. Flags must agree with that model."""
    from capsjax.training import fine_tuning

    parent = _parent(settings.init_from, folder)
    if not (has_recipe or parent.task.suits(settings.model.model_class.tasks)):
        settings = recipe.configure(options, parent.settings.model.name)
    keys = ["model.name"] if options.model else []
    keys += ["model.name", "model.backbone"] if options.backbone else []
    keys += [key for key in options.overrides if key.startswith("model.")]
    values = values_of(settings)
    asked = {key.removeprefix("model."): values[key] for key in keys}
    fine_tuning.require_same_model(parent, asked, settings.init_from)
    return settings

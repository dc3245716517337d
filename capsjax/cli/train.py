"""Train a model, or resume its run."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import capsjax
from capsjax.errors import InputError, require_one_of

_OVERRIDE = "--config."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Set any config key with --config.KEY=VALUE, as in --config.model.rule=optim."
    parser.add_argument("--config", help="a config file, or a name such as demo or cifar10")
    parser.add_argument(
        "--data", help="a TFDS name or folder, an official archive or its folder, or an .npz"
    )
    parser.add_argument("--model", help="a model, with its own recipe unless --config is given")
    parser.add_argument("--workdir", help="the run's folder (default: runs/CONFIG)")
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
    from capsjax.training.config import override

    if not (options.config or options.data or options.model):
        raise InputError("Say what to train, with --config or --data. Try --config=demo.")
    overrides = {}
    if options.model:
        require_one_of(capsjax.list_models(), options.model, "model")
        overrides["model.name"] = options.model
    if options.epochs is not None or "epochs" in options.overrides:
        overrides |= {"steps": "None", "min_steps": "1"}
    flags = {"data.source": options.data, "steps": options.steps, "epochs": options.epochs}
    overrides |= {key: str(value) for key, value in flags.items() if value is not None}
    name = options.config or options.model or "rescaps"
    config = override(capsjax.get_config(name), overrides | options.overrides)
    capsjax.train_and_evaluate(config, options.workdir or Path("runs", Path(name).stem))

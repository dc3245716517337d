"""Finding the command that the arguments name, and running it."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

import jax

import capsjax
from capsjax import devices
from capsjax.cli import (
    bench,
    compare,
    evaluate,
    export,
    heatmap,
    imports,
    inspect,
    predict,
    process,
    recipe,
    report,
    robustness,
    train,
)
from capsjax.errors import InputError, TrainingError

_COMMANDS = {
    "inspect": inspect,
    "train": train,
    "evaluate": evaluate,
    "predict": predict,
    "heatmap": heatmap,
    "export": export,
    "report": report,
    "compare": compare,
    "robustness": robustness,
    "bench": bench,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def run(arguments: Sequence[str]) -> None:
    options = _parse(arguments)
    process.tune()
    for file in options.imports:
        imports.run_file(file)
    try:
        _COMMANDS[options.command].run(options)
    except InputError:
        raise
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        if devices.is_out_of_memory(error):
            raise InputError(f"The device ran out of memory: {cause}") from None
        if jax.distributed.is_initialized():
            raise TrainingError(
                f"A host was lost or failed: {cause}\nStart all again to resume."
            ) from None
        raise


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="capsjax", description=capsjax.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=capsjax.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        about = command.__doc__
        own = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.add_arguments(own)
        imports.add_arguments(own)
    arguments, overrides = recipe.split_overrides(arguments)
    options = parser.parse_args(arguments, argparse.Namespace(overrides=overrides))
    if overrides and options.command not in ("inspect", "train", "compare"):
        parser.error("only inspect, train and compare take --config.KEY")
    return options

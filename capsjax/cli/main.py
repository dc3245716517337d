"""The entry point, which turns errors into short messages and exit statuses."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

import capsjax
from capsjax.cli import bench, evaluate, process, train
from capsjax.errors import InputError, TrainingError

_COMMANDS = {"train": train, "evaluate": evaluate, "bench": bench}
_FAILED, _MISTAKE, _INTERRUPTED = 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="capsjax", description=capsjax.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=capsjax.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        about = command.__doc__
        command.add_arguments(
            commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        )
    try:
        arguments, overrides = train.split_overrides(
            sys.argv[1:] if arguments is None else arguments
        )
        options = parser.parse_args(arguments, argparse.Namespace(overrides=overrides))
        if overrides and options.command != "train":
            parser.error("only train takes --config.KEY")
        process.tune()
        _COMMANDS[options.command].run(options)
    except (InputError, OSError) as error:
        return _report(f"error: {error}", _MISTAKE)
    except TrainingError as error:
        return _report(f"error: {error}", _FAILED)
    except KeyboardInterrupt:
        return _report("stopped.", _INTERRUPTED)
    return 0


def _report(message: str, status: int) -> int:
    print(f"capsjax: {message}", file=sys.stderr)
    return status

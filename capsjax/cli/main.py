"""The entry point, which turns errors into short messages and exit statuses."""

import argparse
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import jax

import capsjax
from capsjax.cli import bench, compare, evaluate, export, hosts, predict, process, report, train
from capsjax.errors import InputError, TrainingError, printable

_COMMANDS = {
    "train": train,
    "evaluate": evaluate,
    "predict": predict,
    "export": export,
    "report": report,
    "compare": compare,
    "bench": bench,
}
_FAILED, _MISTAKE, _SIGNALLED = 1, 2, 128


class _Terminated(BaseException):
    """Is to SIGTERM what `KeyboardInterrupt` is to Ctrl-C."""


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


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
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        arguments, overrides = train.split_overrides(
            sys.argv[1:] if arguments is None else arguments
        )
        options = parser.parse_args(arguments, argparse.Namespace(overrides=overrides))
        if overrides and options.command not in ("train", "compare"):
            parser.error("only train and compare take --config.KEY")
        process.tune()
        _COMMANDS[options.command].run(options)
    except (InputError, OSError) as error:
        return _report(f"error: {error}", _MISTAKE)
    except TrainingError as error:
        return _report(f"error: {error}", _FAILED)
    except KeyboardInterrupt:
        return _report("stopped.", _SIGNALLED + signal.SIGINT)
    except _Terminated:
        return _report("stopped.", _SIGNALLED + signal.SIGTERM)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not jax.distributed.is_initialized():
            raise
        cause = str(error).partition("\n")[0]
        return _report(
            f"error: A host was lost or failed: {cause}\nStart all again to resume.", _FAILED
        )
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0


def _report(message: str, status: int) -> int:
    print("\n".join(map(printable, f"capsjax: {message}".split("\n"))), file=sys.stderr)
    hosts.leave_at_once(status)
    return status

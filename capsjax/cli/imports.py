"""Running the files that `--import` names, which register a user's models and rules."""

import argparse
import importlib.util
import sys

from capsjax.errors import InputError
from capsjax.files import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        metavar="FILE.py",
        action="append",
        default=[],
        help="first runs this file, which registers your own models or rules; may be repeated",
    )


def run_file(given: str) -> None:
    """As a module, so that its `if __name__ == "__main__"` part stays out."""
    path = local_path(given).resolve()
    if not path.is_file() or path.suffix != ".py":
        raise InputError(f"--import takes a Python file that ends in .py, and {given} is none.")
    # It may import its neighbours. But a file named random.py must hide nothing of Python's.
    sys.path.append(str(path.parent))
    name = f"{path.stem} (imported by capsjax)"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])

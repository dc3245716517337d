"""Plot the accuracy of some runs against attacks, rotation and noise."""

import argparse
import fractions
from pathlib import Path

from capsjax.cli import reading
from capsjax.errors import InputError, require_count
from capsjax.files import local_path

_HELP = {
    "attack": "sizes for FGSM and PGD, where an image runs from 0 to 1, as in 0 2/255 8/255",
    "rotation": "angles, in degrees",
    "noise": "deviations of Gaussian noise, where an image runs from 0 to 1",
    "shift": "moves, as shares of a side",
    "scale": "factors",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "If you name no change, the curves are for attacks, rotation and noise."
    add = parser.add_argument
    add("runs", nargs="+", help="run folders, model files, cifar10, or a folder from compare")
    add("--data", help="as for evaluate")
    for name, about in _HELP.items():
        add(f"--{name}", nargs="+", type=number, metavar="X", help=about)
    add("--steps", type=int, default=20, help="of PGD (default: 20)")
    add("--count", type=int, default=500, help="test images, drawn at random (default: 500)")
    add("--output", help="default: robustness.json, in the folder if there is only one")
    reading.add_arguments(parser)


def number(text: str) -> float:
    """Also a fraction. argparse gives this name in its message."""
    try:
        return float(fractions.Fraction(text))
    except ArithmeticError:
        raise ValueError from None


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis import paper_files, robustness_curves
    from capsjax.analysis.robustness import require_sound

    require_count(steps=options.steps, count=options.count)
    amounts = {name: sorted(set(x)) for name in _HELP if (x := getattr(options, name))}
    if sizes := amounts.pop("attack", None):
        amounts = {"fgsm": sizes, "pgd": sizes} | amounts
    require_sound(amounts)
    first, *others = paths = list(dict.fromkeys(map(local_path, options.runs)))
    home = first if first.is_dir() and not others else Path()
    output = local_path(options.output or home / "robustness.json")
    results = paper_files.Results(output, robustness_curves.are_curves, output.parent)
    tests = robustness_curves.tests_of(paths, options.data, reading.given(options), options.count)
    if len(measures := {x.measure for each in tests.values() for x in each}) > 1:
        raise InputError(f"One plot cannot show both {' and '.join(sorted(measures))}.")
    record = robustness_curves.measure(tests, amounts, options.steps)
    print(f"\n{paper_files.as_markdown(table := robustness_curves.table(record))}")
    print(*robustness_curves.notes(record), sep="\n")
    print(results.write(record, table, robustness_curves.plot(record)))

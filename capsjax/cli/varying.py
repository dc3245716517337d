"""The flag `--vary KEY=A,B`, which makes a config for each combination of values."""

import argparse
import itertools
import re
from collections.abc import Sequence

from capsjax.errors import InputError

_MOST_VARIANTS = 100
_VALUE = r"(?:\([^()]*\)|\[[^\[\]]*\]|[^,])*"  # Commas within brackets belong to one value.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vary",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=A,B",
        help="an ablation of any config key, against its first value; several make a grid",
    )


def combinations(options: argparse.Namespace) -> dict[str, dict[str, str]]:
    """The texts of the varied keys, by the variant's name. The first has each key's first value."""
    values: dict[str, Sequence[str]] = {}
    for text in options.vary:
        key, _, listed = text.partition("=")
        key = key.strip().removeprefix("config.")
        if key in values or key in options.overrides:
            raise InputError(f"{key} is set twice. Give all its values in one --vary.")
        if key == "seed":
            raise InputError("Every variant is trained under several seeds. Set --seeds instead.")
        if key == "epochs" and (options.steps or "steps" in options.overrides):
            raise InputError("The steps would take the place of the epochs. Leave them out.")
        each = re.findall(f"({_VALUE}),", f"{listed},")
        values[key] = list(dict.fromkeys(x.strip() for x in each))
        if len(values[key]) < 2:
            raise InputError(
                f"--vary takes a key and two or more values, unlike {text!r}. Write "
                "model.iterations=1,3 or, for lists, 'model.dims=(4,8),(8,8)'."
            )
    grid = list(itertools.islice(itertools.product(*values.values()), _MOST_VARIANTS + 1))
    if len(grid) > _MOST_VARIANTS:
        raise InputError(f"Those values make over {_MOST_VARIANTS} variants, which is the limit.")
    changes = [dict(zip(values, texts, strict=True)) for texts in grid if texts]
    return {", ".join(map("=".join, x.items())): x for x in changes}

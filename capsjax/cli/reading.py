"""The flags that say how to read the data, which every command that reads some has."""

import argparse

_HELP = {
    "images": "a folder, a pattern such as '*_T1.png', or the name of a column or an array",
    "masks": "the same for masks; commas join several",
    "label": "a column, an array, a list's name, the word folder, or a pattern in the paths",
    "foreground": "the values or colours of a mask that mark it, such as 1,3 or '#ff0000'",
}
FLAGS = tuple(_HELP)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how to read the data, where that is not evident")
    for flag, text in _HELP.items():
        group.add_argument(f"--{flag}", help=text)


def said(options: argparse.Namespace) -> dict[str, str]:
    return {flag: getattr(options, flag) for flag in FLAGS if getattr(options, flag)}

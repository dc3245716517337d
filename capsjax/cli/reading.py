"""The flags that say how to read the data, which every command that reads some has."""

import argparse

_HELP = {
    "images": "a template such as '{label}/*.png', a folder, a pattern, a column or an array",
    "masks": "the same for masks, such as 'drawn/{structure}/{case}.png', or a COCO file",
    "label": "a column, an array, a list's name, the word folder, or a pattern in the paths",
    "target": "the same for numbers to predict, in a regression; commas join several columns",
    "foreground": "the values or colours of a mask to merge: all, or such as 1,3 or '#ff0000'",
    "within": "the files that mark where masks are measured, such as a field of view; or none",
    "group": "what must stay in one split: a column, folder, a pattern in the paths, or none",
}
# A trained model has settled these.
_FOR_TRAINING = {
    "classes": "the values of a mask to keep apart: all, or such as 1=liver,2=tumour",
    "void": "the values of a mask that are neither learned nor measured, or none",
    "modality": "CT, MR or RAW, for all channels of a scan or for each",
    "axes": "1 for signals, 2 for images and 3 for volumes, where the data does not show which",
}
FLAGS = (*_HELP, *_FOR_TRAINING)


def add_arguments(parser: argparse.ArgumentParser, for_training: bool = False) -> None:
    group = parser.add_argument_group("how to read the data, where that is not evident")
    for flag, text in (_HELP | _FOR_TRAINING if for_training else _HELP).items():
        group.add_argument(f"--{flag}", help=text, type=int if flag == "axes" else str)


def given(options: argparse.Namespace) -> dict[str, str]:
    return {flag: getattr(options, flag) for flag in _HELP if getattr(options, flag)}

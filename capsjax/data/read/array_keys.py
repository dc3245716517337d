"""Which of a user's arrays is which, by their names."""

import re
from collections.abc import Iterable

from capsjax import names
from capsjax.data.reading import Reading
from capsjax.errors import InputError

# The name of each array, by split and then by role: "x", "y" or "groups".
Keys = dict[str, dict[str, str]]

_ROLES = {
    "x": {"x", "data", "signal", "signals", *names.IMAGE_WORDS},
    "y": {"y", "label", "labels", "target", "targets", "mask", "masks"},
    "groups": {"groups"},
}


def find_keys(given: Iterable[str], source: str, reading: Reading) -> Keys:
    """Takes x_train, train_images and the like. A name without a split is for training."""
    given = list(given)
    asked = {"x": reading.images, "y": reading.label or reading.masks}
    roles = _ROLES | {role: {_parsed(name)[0]} for role, name in asked.items() if name}
    found: dict[tuple[str, str], list[str]] = {}
    for key in given:
        rest, split = _parsed(key)
        for role in (role for role, known in roles.items() if rest in known):
            found.setdefault((split, role), []).append(key)
    usual = {place: [x for x in keys if _is_usual(x, place[1])] for place, keys in found.items()}
    if usual.get(("train", "x")):  # Whatever lies beside x_train and its like is something else.
        found = {
            place: keys if asked.get(place[1]) else usual[place] for place, keys in found.items()
        }
    splits: Keys = {}
    for (split, role), keys in found.items():
        if len(keys) > 1:
            flag = "--images" if role == "x" else "--label"
            raise InputError(f"{source} has both {keys[0]} and {keys[1]}. Choose one with {flag}.")
        if keys:
            splits.setdefault(split, {})[role] = keys[0]
    splits = {
        x: splits[x]
        for x in dict.fromkeys(names.SPLITS.values())
        if splits.get(x, {}).keys() - {"groups"}
    }
    if not splits:
        raise InputError(
            f"{source} needs arrays x_train, y_train, x_test and y_test, but has "
            f"{', '.join(given) or 'none'}. Or name two of those, with --images and --label."
        )
    for split, roles_found in splits.items():
        if not roles_found.keys() >= {"x", "y"}:
            suffix = "val" if split == "validation" else split
            raise InputError(
                f"{source} needs both x_{suffix} and y_{suffix}, and has only one of them among "
                f"{', '.join(given)}. Or name the arrays with --images and --label."
            )
    return splits


def _parsed(key: str) -> tuple[str, str]:
    """A name without its split, and the split."""
    parts = re.split(r"[\W_]+", names.plain(key))
    split = next((names.SPLITS[part] for part in parts if part in names.SPLITS), "train")
    return "".join(part for part in parts if part not in names.SPLITS), split


def without_split(key: str) -> str:
    return _parsed(key)[0]


def _is_usual(key: str, role: str) -> bool:
    return names.plain(key).removeprefix(f"{role}_") in names.SPLITS

"""The index that templates give."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

from capsjax.data.find.cases import Cases
from capsjax.data.find.folder_names import FEWEST_CASES
from capsjax.data.find.mask_pairs import is_named_as_a_mask
from capsjax.data.find.template import Template, is_template
from capsjax.data.find.tree import File, Tree
from capsjax.data.index import Index
from capsjax.data.reading import Reading, choices, flags
from capsjax.errors import InputError
from capsjax.messages import abridged

Guess = Callable[[Tree, Reading], Index]

_ANY_IMAGE = Template("**/{case}")


def index_of_templates(tree: Tree, reading: Reading, guess: Guess | None = None) -> Index:
    """`guess` finds the labels or masks that no template gives, among the cases that one does."""
    keys = [key for key in ("images", "masks") if is_template(getattr(reading, key))]
    found, errors = {}, []
    for templates in itertools.product(*(_readings(tree, x, getattr(reading, x)) for x in keys)):
        texts = dict(zip(keys, templates, strict=True))
        try:
            found[flags(**texts)] = _index(tree, reading.with_flags(texts), guess)
        except InputError as error:
            errors.append(error)
    if not found:
        raise errors[-1]
    merits = {typed: (len(x.faults), -len(x.entries)) for typed, x in found.items()}
    best = {typed: found[typed] for typed, x in merits.items() if x == min(merits.values())}
    if len(best) > 1 and len(set(map(_meaning, best.values()))) > 1:
        readings = {typed: outline(index) for typed, index in best.items()}
        raise choices("The template can part some names in two ways.", readings)
    return next(iter(best.values()))


def outline(index: Index) -> str:
    """What an index holds, in a few words."""
    first, count = index.entries[0], f"{len(index.entries):,} cases"
    kinds = {
        "classes": {label for entry in index.entries for label in entry.labels},
        "structures": {name for entry in index.entries for name in entry.structures},
        "groups": {entry.group for entry in index.entries if entry.group},
    }
    parts = [
        f"{len(found):,} {kind} ({', '.join(sorted(found)[:3])}{', …' * (len(found) > 3)})"
        for kind, found in kinds.items()
        if found
    ]
    masks = [f"masks, such as {first.masks[0].name} for {first.path.name}"] if first.masks else []
    return f"{count}, with {abridged([*parts, *masks])}"


def _readings(tree: Tree, flag: str, text: str) -> list[str]:
    """The template itself, unless the ways of parting a name give other fields."""
    tree.select(flag, text)
    ways = Template(text).readings()
    is_plain = len(ways) == 1 or tree.fitting(ways[0]) == tree.fitting(ways[1])
    return [text] if is_plain else [way.text for way in ways]


def _meaning(index: Index) -> tuple[object, ...]:
    """Groups may have any names."""
    numbers: dict[str | None, int] = {}
    return tuple(
        x._replace(group=str(numbers.setdefault(x.group, len(numbers)))) for x in index.entries
    )


def _index(tree: Tree, reading: Reading, guess: Guess | None) -> Index:
    images, masks = _sides(tree, reading)
    cases = Cases.of(images)
    if not cases.files:
        raise InputError(
            "\n  ".join(["No case has a file for each channel.", *[*cases.faults.values()][:10]])
        )
    has_labels = "label" in cases.fields
    if has_labels and (reading.label == "folder" or not (reading.label or reading.masks)):
        index = _require_classes(cases.labelled(), reading)
    elif is_template(reading.masks) and not reading.label:
        index = cases.masked(masks, reading.masks)._replace(classes_in="folder" * has_labels)
    elif guess:
        taken = {path for paths in cases.files.values() for path in paths}
        others = masks or [x for x in tree.images if is_named_as_a_mask(x) and x.path not in taken]
        tree = dataclasses.replace(tree, images=[*cases.files, *others])
        index = cases.completed(guess(tree, reading._replace(images="")))
    else:
        raise InputError("The templates give neither labels nor masks.")
    if is_template(reading.within):
        index = _within(index, cases, tree.select("within", reading.within))
    first = next(iter(cases.files))
    fields = ", ".join(f"the {name} {text!r}" for name, text in first.fields)
    return index._replace(
        account=[f"By its template, {first.relative} has {fields}.", *index.account]
    )


def _sides(tree: Tree, reading: Reading) -> tuple[list[File], list[File]]:
    """The images and the masks. A file that fits both belongs to the narrower choice."""
    images = tree.select("images", reading.images) if reading.images else tree.images
    if not is_template(reading.images):  # They are then named as their cases are.
        images = [x._replace(fields=_ANY_IMAGE.match(x.path.name) or ()) for x in images]
    masks, regions = map(tree.named_by, (reading.masks, reading.within))
    if (paths := {x.path for x in images}) < {x.path for x in masks}:
        masks = [file for file in masks if file.path not in paths]
    others = {x.path for x in (*masks, *regions)}
    if not (images := [file for file in images if file.path not in others]):
        raise InputError("All the images are masks too. Narrow --masks, or give --images.")
    return images, masks


def _require_classes(index: Index, reading: Reading) -> Index:
    labels = {entry.labels[0] for entry in index.entries}
    is_known = labels <= set(reading.model.class_names)
    if FEWEST_CASES <= len(labels) == len(index.entries) and not (is_known or reading.label):
        raise InputError(
            f"Every image has a {{label}} of its own, such as {min(labels)!r}. Put * for the "
            "part of the name that is no class. If these are classes, pass --label=folder."
        )
    return index


def _within(index: Index, cases: Cases, regions: Sequence[File]) -> Index:
    found = {
        x.path: tuple(y.path for y in own)
        for x, own in cases.partners(regions, "within")[0].items()
    }
    if lacking := next((x.path for x in index.entries if x.path not in found), None):
        raise InputError(f"--within finds no file for {lacking}. Add one, or pass --within=none.")
    return index._replace(entries=[x._replace(within=found[x.path]) for x in index.entries])

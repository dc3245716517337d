"""Which files of a folder are masks, by their pixels, where no name says so."""

import collections
import re
from collections.abc import Callable, Iterator, Sequence

from capsjax.data.cache import decode_once, stamp
from capsjax.data.find.tree import File, Tree
from capsjax.data.formats import masks, suffixes

_SAMPLED, _MOST_KINDS, _FEWEST_OF_A_KIND = 8, 300, 3


def mask_sides(tree: Tree) -> tuple[list[File], list[File]] | None:
    """The images and the masks, if one part of their paths tells them apart."""
    if len(files := tree.images) < 2 * _FEWEST_OF_A_KIND:
        return None
    kinds = list({re.sub(r"\d+", "", file.relative): file for file in files}.values())
    largest = max(files[:_MOST_KINDS], key=lambda file: stamp(file.path) or ())
    sample = sorted({*kinds[:: len(kinds) // _SAMPLED + 1], *files[:3], files[-1], largest})
    stamps = [(str(file.path), stamp(file.path)) for file in sample]
    _, looks = decode_once(
        ("looks", str(tree.root)),
        stamps,
        lambda _: [masks.looks_like_a_mask(x.path) for x in sample],
    )
    if len(set(looks)) < 2:
        return None
    for part_of in _parts(files):
        seen = set(zip(map(part_of, sample), looks, strict=True))
        if len(seen) == len({part for part, _ in seen}) and (sides := _sides(files, part_of)):
            return sides
    return None


def _parts(files: Sequence[File]) -> Iterator[Callable[[File], object]]:
    """Each gives what a file has at one place of its path, without numbers."""

    def words(name: str) -> list[str]:
        return re.findall(r"[^\W\d_]+", name)

    def folder(depth: int) -> Callable[[File], object]:
        return lambda file: file.folders[depth:][:1]

    yield lambda file: len(file.folders)
    yield lambda file: suffixes.suffix_of(file.path.name)
    yield from map(folder, (*range(max(len(file.folders) for file in files)), -1))
    yield lambda file: tuple(words(file.stem)[-1:])
    yield lambda file: tuple(words(file.stem)[:1])
    yield lambda file: len(words(file.stem))


def _sides(
    files: Sequence[File], part_of: Callable[[File], object]
) -> tuple[list[File], list[File]] | None:
    kinds = collections.defaultdict[object, list[File]](list)
    for file in files:
        kinds[part_of(file)].append(file)
    if len(kinds) > min(_MOST_KINDS, len(files) / _FEWEST_OF_A_KIND):
        return None
    drawn = {x for x, own in kinds.items() if masks.look_like_masks([file.path for file in own])}
    if not 0 < len(drawn) < len(kinds):
        return None
    return [x for x in files if part_of(x) not in drawn], [x for x in files if part_of(x) in drawn]

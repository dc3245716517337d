"""Finding and reading the files to predict, as the run read its own."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from capsjax.data.index import Index
from capsjax.data.kinds import KINDS
from capsjax.data.read.case import Case, CaseFiles, read_case
from capsjax.data.read.rounds import Rounds
from capsjax.errors import InputError, Unreadable
from capsjax.files import PathLike
from capsjax.messages import log
from capsjax.runs.description import Description


def are_paths(given: Any) -> bool:
    return isinstance(given, list) and any(isinstance(x, str | os.PathLike) for x in given)


def find_inputs(run: Description, paths: Iterable[PathLike], sifts_files: bool = False) -> Index:
    """With `sifts_files`, masks are also left out if they are named one by one."""
    index = run.preprocessing.find_inputs(paths, run.settings.data, sifts_files)
    for note in index.notes:
        log.info(note)
    return index


class Inputs:
    """The cases of an index, read one at a time. Those that cannot be are named together."""

    def __init__(self, run: Description, index: Index, skip_unreadable: bool = False) -> None:
        self._preprocessing = run.preprocessing
        self._form = run.view.case_format._replace(doubts_modality=not run.settings.data.modality)
        self._rounds = Rounds(
            index,
            type(run.preprocessing).files,
            skip_unreadable,
            KINDS[run.preprocessing.axes].cases,
        )

    def checked_files(self) -> list[CaseFiles]:
        """Names the faults that headers show, for work that takes long."""
        self._rounds.require_fit(self._form)
        return self._rounds.files

    def __iter__(self) -> Iterator[Case]:
        yield from self._rounds.each("Predicting", self._read)
        self._rounds.require_no_failures()
        for line in self._rounds.skipped:
            log.warning(line)

    def _read(self, files: CaseFiles) -> Case:
        case = read_case(files, self._form)
        try:
            self._preprocessing.check(case.pixels[None], files.entry.name, any_size=True)
        except InputError as error:
            raise Unreadable(str(error)) from None
        return case

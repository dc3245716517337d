"""What the report on a segmenter of structures holds in place of a classifier's."""

import functools
from collections.abc import Iterator
from typing import cast

import numpy as np

from capsjax.analysis import overlays, tables
from capsjax.analysis.health import health_on
from capsjax.analysis.page import Section
from capsjax.analysis.report import Report
from capsjax.data.patches import Patches
from capsjax.messages import abridged, counted
from capsjax.tasks.case_tally import CaseTally


class StructuresReport(Report):
    _most_sampled = 16

    @property
    def _cases(self) -> CaseTally:
        return cast(CaseTally, self._tally)

    @functools.cached_property
    def _health(self) -> dict[str, dict[str, float | None]]:
        """On a patch from each case of the sample."""
        patches, random = Patches(self._sample, self._first.preprocessing), np.random.RandomState(0)
        drawn = [patches.draw(number, random)[0] for number in range(len(self._sample))]
        return health_on(self._first, np.stack(drawn))

    def _findings(self) -> Iterator[str]:
        tally = self._cases
        *each, overall = tally.estimates()
        yield f"The mean Dice is {overall.text('.3f')}. In brackets are 95% intervals."
        measured = {name: x for name, x in zip(tally.names, each, strict=True) if x.value >= 0}
        if len(measured) > 1:
            weakest = min(measured, key=lambda name: measured[name].value)
            yield f"The weakest structure is {weakest}, with {measured[weakest].text('.3f')}."
        if (missed := tally.dice == 0).any():
            names = abridged([tally.names[n] for n in np.flatnonzero(missed.any(0))])
            cases = counted(int(missed.any(1).sum()), "case")
            yield f"In {cases}, a structure is wholly missed or invented: {names}."
        yield from super()._findings()

    def _results(self) -> list[Section]:
        tally, unit = self._cases, tables.unit_of(self._test)
        structures = tables.of_structures(tally, unit)
        worst = tables.of_the_worst_cases(tally, unit)
        figure = overlays.plot_worst_cases(self._model, self._test, tally)
        in_the_figure = (
            "Grey is not measured. Of a volume, the plane with the most mistakes is shown."
        )
        return [
            Section("structures", "Each structure", tables.HOW_TO_READ_STRUCTURES, structures),
            Section("cases", "The worst cases", "With --files, the table has every case.", worst),
            Section("overlays", "Overlays", in_the_figure, figure),
        ]

    def _diagnostics(self) -> Iterator[Section]:
        yield from (self._training(), self._capsule_health())

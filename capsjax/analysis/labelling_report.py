"""What the reports on a classifier and on a regression share: the worst cases, and heat maps."""

from collections.abc import Iterator

import numpy as np

from capsjax.analysis import figures, heat
from capsjax.analysis.report import Report
from capsjax.messages import waiting
from capsjax.tasks.class_evaluation import ClassEvaluation
from capsjax.tasks.tables import Section
from capsjax.tasks.value_evaluation import ValueEvaluation

_HEAT_MAPS = 6
_PLACES_ON_A_SLOW_BODY = 8


class LabellingReport(Report):
    _evaluation: ClassEvaluation | ValueEvaluation
    _red_means: str

    def _figures(self) -> Iterator[Section]:
        evaluation, sample = self._evaluation, self._sample
        reading = f"Of all scored {self._cases}. Each has the truth and then the prediction."
        figure = figures.draw_mistakes(self._test, evaluation)
        yield Section("mistakes", "The worst mistakes", reading, figure)
        # The first case of each class comes first.
        strata = evaluation.task.strata(sample.labels)
        seen_before = [(strata[:n] == x).sum() for n, x in enumerate(strata)]
        chosen = sample.take(np.argsort(seen_before, kind="stable")[:_HEAT_MAPS])
        places = _PLACES_ON_A_SLOW_BODY if self._has_a_slow_body else heat.PLACES
        with waiting("Making heat maps"):
            figure = figures.plot_heat_maps(self._first, chosen.images[:], chosen.labels, places)
        yield Section("heat_maps", "Where it looked", self._red_means, figure)

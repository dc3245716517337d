"""What the report on a segmenter holds besides."""

from collections.abc import Iterator

from capsjax.analysis import overlays
from capsjax.analysis.report import Report
from capsjax.tasks.structure_evaluation import StructureEvaluation
from capsjax.tasks.tables import Section


class StructuresReport(Report):
    _evaluation: StructureEvaluation
    _most_sampled = 16
    _predictions = "the pixels of {:,} images"

    def _figures(self) -> Iterator[Section]:
        figure = overlays.plot_worst_cases(self._model, self._test, self._evaluation)
        reading = "Grey is not measured. Of a volume, the plane with the most mistakes is shown."
        yield Section("overlays", "Overlays", reading, figure)

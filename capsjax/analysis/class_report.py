"""What the report on a classifier holds besides."""

import functools
from collections.abc import Iterator

import numpy as np

from capsjax.analysis import curves, figures, findings
from capsjax.analysis.labelling_report import LabellingReport
from capsjax.analysis.robustness import has_robustness, robustness
from capsjax.messages import waiting
from capsjax.runs.folder import RunFolder
from capsjax.runs.history import read_rows
from capsjax.tasks import class_measures
from capsjax.tasks.class_evaluation import ClassEvaluation
from capsjax.tasks.tables import Section

# A pretrained body takes far longer for an image than the usual model.
_FEWER_AMOUNTS = {"rotation": (0, 30, 60, 90, 180), "shift": (0, 0.15, 0.3), "scale": (0.5, 1, 1.5)}


class ClassReport(LabellingReport):
    _evaluation: ClassEvaluation
    _red_means = "Red places speak for the predicted class, and blue ones against it."

    @functools.cached_property
    def _reliability(self) -> class_measures.Reliability:
        return class_measures.reliability(self._evaluation)

    def _doubts(self) -> Iterator[str]:
        history = read_rows(RunFolder(self._history).metrics) if self._history.is_dir() else []
        result = RunFolder(self._run).result() or {}
        yield from findings.of_the_training(result, history, self._evaluation)
        yield from findings.of_the_probabilities(self._reliability, self._model.calibration.images)

    def _figures(self) -> Iterator[Section]:
        model, evaluation = self._model, self._evaluation
        reading = "Each row is a true class, and whatever lies off the diagonal is a mistake."
        yield Section("confusion", "Confusion", reading, figures.plot_confusion(model, evaluation))
        reading = "The nearer a curve is to the top left, the better. Bands are 95% intervals."
        figure = curves.plot_roc(evaluation, evaluation.estimates, model.class_names)
        yield Section("roc", "ROC curves", reading, figure)
        reading = "Sound probabilities lie on the dotted line. Above each point is its count."
        yield Section(
            "reliability", "Reliability", reading, curves.plot_reliability(self._reliability)
        )
        yield from super()._figures()

    def _diagnostics(self) -> Iterator[Section]:
        if not has_robustness(model := self._first):
            yield from super()._diagnostics()
            return
        images, labels = np.asarray(self._sample.images), self._sample.labels
        yield self._training()
        if not self._has_a_slow_body:  # Which has no decoder, and would take seconds to show it.
            yield from self._of_the_decoder(images)
        reading = "Red parts give the predicted class more than an equal share, and blue ones less."
        yield Section("couplings", "Couplings", reading, figures.plot_couplings(model, images))
        yield self._capsule_health()
        with waiting("Scoring turned, shifted and scaled images"):
            scores = robustness(
                model, images, labels, **_FEWER_AMOUNTS if self._has_a_slow_body else {}
            )
        figure = figures.plot_robustness(scores, count=len(set(self._sample.clusters)))
        reading = "The flatter a curve, the less the model minds that change to the images."
        yield Section("robustness", "Rotation, shift and scale", reading, figure)

    def _of_the_decoder(self, images: np.ndarray) -> Iterator[Section]:
        model = self._first
        reading = "What the decoder can redraw is what the winning capsule has kept of the image."
        figure = figures.plot_reconstructions(model, images)
        yield Section("reconstructions", "Reconstructions", reading, figure)
        reading = (
            "Along each strip one entry of the first image's pose changes, to show its meaning."
        )
        yield Section(
            "poses", "Pose dimensions", reading, figures.plot_pose_sweep(model, images[0])
        )

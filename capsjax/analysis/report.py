"""What the report on a trained model holds."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.analysis import curves, figures, findings, page, tables
from capsjax.analysis.health import capsule_health
from capsjax.analysis.page import Section
from capsjax.analysis.robustness import robustness
from capsjax.analysis.tables import Cell, Table
from capsjax.data.dataset import Split
from capsjax.inference.classifier import Classifier
from capsjax.messages import times, waiting
from capsjax.runs.folder import RunFolder
from capsjax.runs.history import read_rows
from capsjax.settings.parsing import parse, values_of
from capsjax.tasks import measures
from capsjax.tasks.tally import describe_copies, describe_measures

_MOST_VALUES = 2**23
_MISTAKES, _HEAT_MAPS = 12, 6
_HEALTH = {
    "changed": ".1%",
    "entropy": ".3f",
    "variation": ".3f",
    "dead": ".0%",
    "mean_length": ".2f",
}
_ALWAYS_STATED = (
    *("seed", "epochs", "batch_size", "loss.name", "optimizer.name", "optimizer.learning_rate"),
    *("model.name", "model.backbone", "model.frozen", "model.size", "model.rule"),
)


class Report:
    """The measures use all test images. Of an ensemble, the diagnostics are of the first fold."""

    _most_sampled = 512

    def __init__(self, model: Classifier, run: Path, test: Split) -> None:
        self._model, self._run, self._test = model, run, test
        self._task, self._result = model.description.task, RunFolder(run).result() or {}
        self._first = model.members[0]
        self._history = RunFolder(run).fold(1).path if model.description.is_ensemble else run
        unseen = model.judges_of(test)[0][1]
        count = np.clip(_MOST_VALUES // np.prod(model.preprocessing.shape), 16, self._most_sampled)
        self._sample = unseen.take(np.random.default_rng(0).permutation(len(unseen))[:count])
        with waiting(f"Scoring {len(test):,} images"):
            if self._task.is_per_pixel:
                self._outcomes, self._tally = None, model.evaluate(test)
            else:
                self._outcomes = model.outcomes(test)
                self._tally = self._outcomes.tally

    def as_html(self) -> str:
        tally, model = self._tally, self._model
        described = describe_measures(self._task, tally.measures("test"), "test")
        lead = (
            f"{self._test.role.capitalize()} {described}, on {tally.count:,} images. "
            f"The pictures and diagnostics use {len(self._sample):,} of them"
            f"{', and the first fold' if model.description.is_ensemble else ''}."
        )
        title, sections = f"{model.config.model.name}: {self._run.resolve().name}", self.sections
        return page.as_html(title, lead, list(self._findings()), sections)

    @functools.cached_property
    def sections(self) -> list[Section]:
        with waiting("Drawing the results"):
            results = [self._data(), *self._results()]
        with waiting("Looking inside the model"):
            return [*results, *self._diagnostics(), self._settings()]

    def _results(self) -> list[Section]:
        return [*self._measured(), *self._examples()]

    @functools.cached_property
    def _measures(self) -> measures.Measures:
        assert self._outcomes
        return measures.measure(self._outcomes)

    @functools.cached_property
    def _reliability(self) -> measures.Reliability:
        assert self._outcomes
        return measures.reliability(self._outcomes)

    @functools.cached_property
    def _health(self) -> dict[str, dict[str, float | None]]:
        return capsule_health(self._first, np.asarray(self._sample.images))

    def _findings(self) -> Iterator[str]:
        model, outcomes, tally = self._model, self._outcomes, self._tally
        if self._test.role != "test":
            yield "The model has seen these images, so this is no test."
        if outcomes:
            yield from findings.of_the_scores(outcomes, self._measures, model.class_names)
        if without_copies := describe_copies(self._task, tally.measures("test")):
            yield without_copies
        history = read_rows(RunFolder(self._history).metrics) if self._history.is_dir() else []
        yield from findings.of_the_training(self._result, history, tally)
        if outcomes:
            yield from findings.of_the_probabilities(self._reliability, model.calibration.images)
        yield from findings.of_the_capsules(
            self._health, len(self._sample), self._task.is_per_pixel
        )

    def _data(self) -> Section:
        model, record = self._model, self._first.record or {}
        facts = {
            "trained on": Path(model.config.data.source).name,
            "shape": times(model.preprocessing.shape),
            "classes": f"{len(model.class_names):,}",
            **{
                f"{x} images": f"{len(record[x]):,}" for x in ("train", "validation") if x in record
            },
            "scored images": f"{len(self._test):,}",
            "independent groups among those": f"{len(set(self._test.clusters)):,}",
        }
        reading = "Images of one group, and copies of one image, count as one group."
        if self._test.folds is not None:
            reading += (
                f" Each image is scored by the one of {len(model.members)} folds that never saw it."
                " The train and validation images are those of the first."
            )
        return Section("data", "Data", reading, _pairs(("data", "value"), facts))

    def _measured(self) -> Iterator[Section]:
        model, outcomes = self._model, self._outcomes
        if not outcomes:
            return
        measured, names = self._measures, model.class_names
        reading = "In brackets are 95% intervals, from resampling whole groups."
        yield Section("measures", "Measures", reading, tables.of_all_classes(measured))
        each = tables.of_each_class(measured, outcomes, names)
        reading = "Each class is set against all the others."
        reading += "" if each.shown is None else f" These are the weakest of {len(names):,}."
        yield Section("classes", "Each class", reading, each)
        reading = "Each row is a true class, and whatever lies off the diagonal is a mistake."
        yield Section("confusion", "Confusion", reading, figures.plot_confusion(model, self._tally))
        reading = "The nearer a curve is to the top left, the better. Bands are 95% intervals."
        yield Section("roc", "ROC curves", reading, curves.plot_roc(outcomes, measured, names))
        reading = "Sound probabilities lie on the dotted line. Above each point is its count."
        figure = curves.plot_reliability(self._reliability)
        yield Section("reliability", "Reliability", reading, figure)

    def _examples(self) -> Iterator[Section]:
        model, outcomes, test, sample = self._model, self._outcomes, self._test, self._sample
        if outcomes:
            wrongness = self._task.wrongness(outcomes.scores, outcomes.labels)
            worst = np.argsort(-wrongness)[:_MISTAKES]
            scored = test.images[worst], outcomes.labels[worst], outcomes.scores[worst]
            figure = figures.draw_mistakes(model, *scored)
        else:
            with waiting("Finding the worst masks"):
                figure = figures.draw_mistakes(model, *_worst_masks(model, test))
        reading = "Of all scored images. Each has the truth and then the prediction."
        yield Section("mistakes", "The worst mistakes", reading, figure)
        if outcomes:
            # The first image of each class comes first.
            strata = self._task.strata(sample.labels)
            seen_before = [(strata[:n] == x).sum() for n, x in enumerate(strata)]
            chosen = sample.take(np.argsort(seen_before, kind="stable")[:_HEAT_MAPS])
            with waiting("Making heat maps"):
                figure = figures.plot_heat_maps(self._first, chosen.images[:], chosen.labels)
            reading = "Red places speak for the predicted class, and blue ones against it."
            yield Section("heat_maps", "Where it looked", reading, figure)

    def _diagnostics(self) -> Iterator[Section]:
        model = self._first
        images, labels = np.asarray(self._sample.images), np.asarray(self._sample.labels)
        yield self._training()
        reading = "What the decoder can redraw is what the winning capsule has kept of the image."
        figure = figures.plot_reconstructions(model, images)
        yield Section("reconstructions", "Reconstructions", reading, figure)
        reading = (
            "Along each strip one entry of the first image's pose changes, to show its meaning."
        )
        yield Section(
            "poses", "Pose dimensions", reading, figures.plot_pose_sweep(model, images[0])
        )
        reading = "Red parts give the predicted class more than an equal share, and blue ones less."
        yield Section("couplings", "Couplings", reading, figures.plot_couplings(model, images))
        yield self._capsule_health()
        with waiting("Scoring turned, shifted and scaled images"):
            scores = robustness(model, images, labels)
        if self._task.is_per_pixel:
            figure = figures.plot_robustness(scores, self._task.merit_name.capitalize())
        else:
            figure = figures.plot_robustness(scores, count=len(images))
        reading = "The flatter a curve, the less the model minds that change to the images."
        yield Section("robustness", "Rotation, shift and scale", reading, figure)

    def _training(self) -> Section:
        reading = (
            "If validation lags far behind training, the model is learning the images by heart."
        )
        return Section("training", "Training", reading, figures.plot_curves(self._history))

    def _capsule_health(self) -> Section:
        rows = [
            [Cell.of(name), *(Cell.of(layer[key], style) for key, style in _HEALTH.items())]
            for name, layer in self._health.items()
        ]
        reading = (
            "Routing does nothing in a layer whose later passes have changed no predictions, and "
            "whose couplings have an entropy near 1 and a variation between images near 0."
        )
        table = Table(("layer", *map(tables.heading_of, _HEALTH)), rows) if rows else None
        return Section("health", "Capsule health", reading, table)

    def _settings(self) -> Section:
        settings = self._model.description.shareable().settings
        ours, usual = values_of(settings), values_of(parse({"model.name": settings.model.name}))
        stated = {
            key: str(value)
            for key, value in ours.items()
            if key in _ALWAYS_STATED or (value != usual[key] and not isinstance(value, dict))
        }
        reading = "The keys that are not listed have their defaults."
        return Section("settings", "Settings", reading, _pairs(("key", "value"), stated))


def is_report(path: Path) -> bool:
    text = path.read_text("utf-8")
    return text.startswith(page.OPENING) and "The pictures and diagnostics use" in text


def _pairs(headings: tuple[str, str], values: Mapping[str, Any]) -> Table:
    return Table(headings, [[Cell.of(key), Cell.of(value)] for key, value in values.items()])


def _worst_masks(model: Classifier, test: Split) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their images, labels and scores. The scores of all masks might not fit in memory."""
    task, worst, start = model.description.task, [], 0
    for judge, part in model.judges_of(test):
        for scores in judge.score_batches(part.images):
            wrongness = task.wrongness(scores, test.labels[start : start + len(scores)])
            worst += [(x, start + n, scores[n].copy()) for n, x in enumerate(wrongness)]
            worst, start = sorted(worst, key=lambda x: -x[0])[:_MISTAKES], start + len(scores)
    numbers = np.array([number for _, number, _ in worst])
    return test.images[numbers], test.labels[numbers], np.stack([x[2] for x in worst])

"""What the report on any trained model holds."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from capsjax.analysis import figures, findings, page
from capsjax.analysis.health import health_on
from capsjax.data.dataset import Split
from capsjax.data.kinds import KINDS
from capsjax.data.reading import SELECTORS
from capsjax.inference.trained import TrainedModel
from capsjax.messages import times, waiting
from capsjax.models.on_backbone import OnBackbone
from capsjax.ops import forms
from capsjax.runs.folder import RunFolder
from capsjax.settings.parsing import parse, values_of
from capsjax.tasks.evaluation import Evaluation
from capsjax.tasks.tables import Cell, Section, Table, heading_of

_MOST_VALUES = 2**23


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
    """The measures use all test cases. Of several folds, the diagnostics are of the first.

    It is made to be handed on, so it names no file or folder unless asked for the `paths`. Only
    `other_data`, which says what was scored in place of the run's own, is always named.
    """

    _most_sampled = 512
    _predictions = "{:,} predictions"

    def __init__(
        self,
        model: TrainedModel,
        run: Path,
        test: Split,
        evaluation: Evaluation,
        other_data: str = "",
        paths: bool = False,
    ) -> None:
        if not paths:
            evaluation = evaluation.named(np.array([f"case {n + 1}" for n in range(len(test))]))
        self._model, self._run, self._test, self._evaluation = model, run, test, evaluation
        self._other_data, self._paths = other_data, paths
        run_to_show = model.description if paths else model.description.shareable()
        self._settings_to_show = run_to_show.settings
        self._cases = KINDS[model.preprocessing.axes].cases
        self._first = model.first_member()
        self._history = RunFolder(run).members(model.description.settings)[0].path
        unseen = np.flatnonzero(evaluation.roster.folds <= max(evaluation.roster.folds.min(), 1))
        count = np.clip(_MOST_VALUES // np.prod(model.preprocessing.shape), 16, self._most_sampled)
        self._sample = test.take(np.random.default_rng(0).permutation(unseen)[:count])

    def as_html(self) -> str:
        lead = (
            f"{self._test.role.capitalize()} {self._evaluation.summary()} "
            + (f"The {self._cases} are from {self._other_data}. " if self._other_data else "")
            + f"The pictures and diagnostics use {len(self._sample):,} of them"
            f"{', and the first fold' if len(self._model.members) > 1 else ''}. "
            "This page holds pictures of some cases, so share it only where those may go. "
            + ("It also names their files." if self._paths else "It names none of their files.")
        )
        title = self._model.config.model.name + (f": {self._run.resolve().name}" * self._paths)
        sections = self.sections
        return page.as_html(title, lead, list(self._findings()), sections)

    @functools.cached_property
    def sections(self) -> list[Section]:
        dtype = self._model.description.settings.dtype
        with forms.rounding(self._has_a_slow_body and forms.may_round(dtype)):
            with waiting("Drawing the results"):
                results = [self._data(), *self._evaluation.sections(), *self._figures()]
            with waiting("Looking inside the model"):
                return [*results, *self._diagnostics(), self._settings()]

    @property
    def _has_a_slow_body(self) -> bool:
        return isinstance(self._model.module, OnBackbone) and forms.on_cpu()

    def _figures(self) -> Iterator[Section]:
        return iter(())

    def _doubts(self) -> Iterator[str]:
        return iter(())

    def _diagnostics(self) -> Iterator[Section]:
        yield from (self._training(), self._capsule_health())

    @functools.cached_property
    def _health(self) -> dict[str, dict[str, float | None]]:
        """On a training example from each case of the sample."""
        numbers = np.arange(len(self._sample))
        images, _ = self._first.view.batches(self._sample)(numbers, numbers[:, None].tolist())
        return health_on(self._first, images)

    def _findings(self) -> Iterator[str]:
        evaluation, count = self._evaluation, len(self._sample)
        if self._test.role != "test":
            yield f"The model has seen these {self._cases}, so this is no test."
        yield from evaluation.findings()
        if evaluation.copies and evaluation.is_a_test:
            yield evaluation.task.describe_copies(evaluation.result())
        yield from self._doubts()
        yield from findings.of_the_capsules(self._health, count, self._predictions.format(count))

    def _data(self) -> Section:
        model, record = self._model, self._model.members[0].record or {}
        facts = {
            "trained on": self._settings_to_show.data.source,
            "scored on": self._other_data or f"its own test {self._cases}",
            "shape": times(model.preprocessing.shape),
            model.description.task.things: f"{len(model.class_names):,}",
            **{
                f"{x} {self._cases}": f"{len(record[x]):,}"
                for x in ("train", "validation")
                if x in record
            },
            f"scored {self._cases}": f"{len(self._test):,}",
            "independent groups among those": f"{self._evaluation.group_count:,}",
        }
        reading = "Cases of one group, and copies of one case, count as one group."
        if self._test.folds is not None:
            reading += (
                f" Each image is scored by the one of {len(model.members)} folds that never saw it."
                " The train and validation images are those of the first."
            )
        return Section("data", "Data", reading, _pairs(("data", "value"), facts))

    def _training(self) -> Section:
        reading = (
            "If validation lags far behind training, the model is learning the cases by heart."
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
        table = Table(("layer", *map(heading_of, _HEALTH)), rows) if rows else None
        return Section("health", "Capsule health", reading, table)

    def _settings(self) -> Section:
        settings = self._settings_to_show
        ours, usual = values_of(settings), values_of(parse({"model.name": settings.model.name}))
        of_files = (
            () if self._paths else ("init_from", *(f"data.{x}" for x in ("source", *SELECTORS)))
        )
        stated = {
            key: str(value)
            for key, value in ours.items()
            if key in _ALWAYS_STATED
            or (value != usual[key] and not isinstance(value, dict) and key not in of_files)
        }
        reading = "The keys that are not listed have their defaults, or name files."
        return Section("settings", "Settings", reading, _pairs(("key", "value"), stated))


def is_report(path: Path) -> bool:
    text = path.read_text("utf-8")
    return text.startswith(page.OPENING) and "The pictures and diagnostics use" in text


def _pairs(headings: tuple[str, str], values: Mapping[str, Any]) -> Table:
    return Table(headings, [[Cell.of(key), Cell.of(value)] for key, value in values.items()])

"""The folds of a cross-validation, as one model."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from capsjax.data import digests
from capsjax.data.dataset import Split
from capsjax.data.preprocessing import Images
from capsjax.inference.classifier import Classifier
from capsjax.inference.scorer import Scores
from capsjax.rows import Rows
from capsjax.runs.description import Description
from capsjax.tasks.calibration import Calibration


class Ensemble(Classifier):
    """Its scores are the mean of its `members`'. An image of its own data is scored by the one
    member that never saw it. `module` and `variables` are those of the first member."""

    def __init__(self, run: Description, members: Sequence[Classifier], origin: Path) -> None:
        records = [member.record or {} for member in members]
        seen = [x.reshape(-1, 1) for record in records for x in record.values()]
        none: digests.Digests = np.zeros((0, 1), np.uint64)
        record = {"train": np.concatenate([none, *seen]), "validation": none, "test": none}
        calibrations = [member.calibration for member in members]
        mean = Calibration(*np.mean([x[:3] for x in calibrations], 0).tolist())
        mean = mean._replace(images=min(x.images for x in calibrations))
        super().__init__(run, members[0].variables, record, origin, mean)
        self._members = list(members)

    @property
    def members(self) -> list[Classifier]:
        return self._members

    def score_batches(self, images: Rows | Images) -> Iterator[Scores]:
        each = (member.score_batches(images) for member in self._members)
        return (np.mean(scores, 0) for scores in zip(*each, strict=True))

    def judges_of(self, split: Split) -> list[tuple[Classifier, Split]]:
        if split.folds is None:
            return [(self, split)]
        runs = itertools.groupby(range(len(split)), split.folds.__getitem__)
        return [(self._members[n - 1], split.take(np.array(list(rows)))) for n, rows in runs]

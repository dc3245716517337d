"""What is known of the cases that a trained model has seen."""

import contextlib
import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capsjax.data.dataset import Dataset
from capsjax.data.split import membership
from capsjax.data.split.membership import Record
from capsjax.data.split.seen import Seen
from capsjax.data.split.sketches import sketches_of
from capsjax.errors import InputError
from capsjax.rows import Rows
from capsjax.runs.model_file import Member
from capsjax.runs.old_records import record_for
from capsjax.runs.run_data import load_for


class Knowledge(NamedTuple):
    record: Record
    seen: Seen


def knowledge_of(member: Member, dataset: Dataset) -> Knowledge | None:
    """What a model has not stored is worked out from this data, or from its own if at hand."""
    run, sets = member.description, [dataset]
    source, record = run.settings.data.source, record_for(run, member.record, dataset)
    if not (record and member.seen) and source != dataset.source and Path(source).is_absolute():
        with contextlib.suppress(InputError):
            sets.append(load_for(run, None, skip_unreadable=False, given={}))
            record = record or record_for(run, member.record, sets[-1])
    if not record:
        return None
    digests = membership.seen(record).ravel()
    needs_sketches = run.settings.data.find_copies and not member.seen
    found = [_among(x, digests, needs_sketches and not x.is_standard) for x in sets]
    return Knowledge(record, Seen.joined([member.seen or Seen(digests), *found]))


def _among(dataset: Dataset, digests: np.ndarray, with_sketches: bool) -> Seen:
    """The seen cases of this data, in the groups that they have here."""
    parts = []
    for split in dataset.splits.values():
        split = split.take(np.flatnonzero(membership.among(membership.of_split(split), digests)))
        sketches = Rows.of(sketches_of(split.images)) if with_sketches else None
        parts.append(Seen.of(dataclasses.replace(split, sketches=sketches), dataset.is_grouped))
    return Seen.joined(parts)

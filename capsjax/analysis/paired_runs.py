"""Training some variants under the same seeds. No run is made twice."""

import contextlib
import hashlib
import itertools
import math
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from capsjax.analysis.compare import encoder_weights
from capsjax.analysis.flops import cost
from capsjax.analysis.verdicts import Row, of_a_run
from capsjax.data.split import leaks, membership
from capsjax.errors import InputError
from capsjax.messages import log, only_warnings, waiting
from capsjax.runs.description import Description
from capsjax.runs.folder import RunFolder
from capsjax.settings.parsing import changed, values_of
from capsjax.tasks.scales import scale_of
from capsjax.tasks.tables import heading_of
from capsjax.training.cross_validation import evaluation_of
from capsjax.training.plan import Plan
from capsjax.training.preparation import Preparer
from capsjax.training.run import train

_LONGEST_NAME = 80


class Variant(NamedTuple):
    """Its runs lie in `home`, as seed0, seed1 and so on."""

    plan: Plan
    preparer: Preparer
    home: Path

    def run(self, seed: int) -> RunFolder:
        return RunFolder(self.home / f"seed{seed}")

    def test_cases(self, seed: int) -> np.ndarray:
        """A run that has started keeps its split, which another version may have chosen."""
        record = self.run(seed).members(self.plan.settings)[0].record()
        return (record or self.plan.data.record)["test"]


class Workdir:
    """Gives each variant a home: any that already has its settings, or else one of its name."""

    def __init__(self, path: Path) -> None:
        self.path, self._homes = path, dict[Path, Description]()
        for first in sorted(path.glob("*/seed0")):
            with contextlib.suppress(InputError):  # Such as one whose rule is not imported now.
                if run := RunFolder(first).description():
                    self._homes[first.parent] = run

    def variant(self, name: str, plan: Plan, preparer: Preparer) -> Variant:
        test = plan.dataset.splits["test"]
        if not (plan.settings.data.folds or test.without_copies()):
            raise InputError(f"There is nothing to compare on. {leaks.warning_of(test)}")
        home, run = self.path / _as_a_file_name(name), plan.description
        if home not in self._homes or self._homes[home].difference(run):
            home = next((x for x, theirs in self._homes.items() if _are_alike(theirs, run)), home)
        self._homes.setdefault(home, run)
        return Variant(plan, preparer, home)


def _are_alike(first: Description, second: Description) -> bool:
    """Also in the keys that may change when a run resumes, since those too may be varied."""
    is_same_run = first.difference(second) is None
    return is_same_run and values_of(first.settings) == values_of(second.settings)


def _as_a_file_name(name: str) -> str:
    name = name.replace(", ", ",")
    plain = re.sub(r"[^\w=.,+-]", "_", name)[:_LONGEST_NAME]
    return (
        name if plain == name else f"{plain}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"
    )


def require_the_same_test_cases(variants: Sequence[Variant], seeds: int) -> None:
    first, *others = (x.test_cases(seed) for x in variants for seed in range(seeds))
    if not all(len(x) == len(first) and membership.among(x, first).all() for x in others):
        raise InputError(
            f"The runs in {variants[0].home.parent} would not all have the same test cases. "
            "Choose another --workdir."
        )


def announce(variants: Sequence[Variant], seeds: int) -> None:
    """How long the unfinished runs may take."""
    runs = {x.run(seed).path: x.plan for x in variants for seed in range(seeds)}
    if left := [plan for path, plan in runs.items() if not RunFolder(path).result()]:
        with waiting("Timing a few steps"):
            compiling, per_image = _seconds_for(left[0])
        each = (
            (compiling + per_image * _images_in(x)) * max(x.settings.data.folds, 1) for x in left
        )
        duration = tqdm.format_interval(sum(each))
        log.info(f"{len(left)} of {len(runs)} runs are left, likely to take about {duration}.")


def train_all(variants: Mapping[str, Variant], seeds: int) -> dict[str, list[Row]]:
    """Each seed gives all variants the same batches. Finished runs are read, not repeated."""
    results: dict[str, list[Row]] = {name: [] for name in variants}
    warned: set[str] = set()
    costs = {name: _cost_of(x.plan) for name, x in variants.items()}
    first = next(iter(variants.values()))
    for seed, (name, variant) in itertools.product(range(seeds), variants.items()):
        (plan, preparer, home), folder = variant, variant.run(seed)
        settings = plan.settings
        with waiting(f"Training {name}, seed {seed}"), only_warnings(warned):
            result = train(changed(settings, {"seed": settings.seed + seed}), preparer, folder)
            evaluation = evaluation_of(plan, preparer, folder)
        for model in folder.members(settings):
            model.share_body_with(first.run(0).members(first.plan.settings)[0])
        deciding = (of_the_run := of_a_run(evaluation))["deciding"]
        if not evaluation.is_a_test or math.isnan(deciding.mean.value):
            raise InputError(
                f"The test cases give {name} no {heading_of(deciding.name)} to compare."
            )
        score = scale_of(deciding.name).text(deciding.mean.value)
        log.info(f"{name}, seed {seed}: {heading_of(deciding.name)} {score}")
        seconds = result["steps"] * settings.batch_size / result["images_per_second"]
        cases = plan.dataset.source, *(x.tolist() for x in evaluation.roster[:2])
        facts = {"seconds": seconds, "folder": home.name, "test_cases": cases}
        results[name].append(result | of_the_run | costs[name] | facts)
    return results


def _cost_of(plan: Plan) -> Row:
    """The FLOPs are those of the whole model, and the weights those that it trains."""
    whole = cost(plan.description.build_model(), plan.view.preprocessing.model_shape)
    return {"weights": encoder_weights(plan), "flops": whole["flops"]}


def _images_in(plan: Plan) -> float:
    """Scoring an image takes about a third as long as training on it."""
    tested = len(plan.dataset.splits["test"])
    return plan.trainer.timetable.steps * plan.settings.batch_size + tested / 3


def _seconds_for(plan: Plan) -> tuple[float, float]:
    """Compiling, and training on one image, from a few real steps."""
    inputs = plan.feed.inputs(0)
    times, state = [time.perf_counter()], plan.first_state()
    for whole, own in itertools.islice(inputs, 6):
        state, _ = jax.block_until_ready(plan.feed.step(state, *whole, own=own))
        times.append(time.perf_counter())
    return times[1] - times[0], np.diff(times).min() / plan.settings.batch_size

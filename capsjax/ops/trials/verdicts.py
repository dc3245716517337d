"""Who chooses a layer's form on an accelerator, and the verdicts that are kept for each device."""

import contextlib
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jaxlib

from capsjax import devices
from capsjax.messages import log, waiting
from capsjax.ops.cuda import launches
from capsjax.ops.native import cache
from capsjax.ops.trials import apart
from capsjax.ops.trials.contest import Contest, Verdict, outside_the_trace

_PACKAGE = Path(__file__).parents[2]

_known: dict[str, Verdict] = {}


class Question(NamedTuple):
    """Which form a layer should take. The answer "auto" means the array form that is usual for it.

    Attributes:
        layer: names its rule, shapes and types.
        obstacle: why it has no kernels, if it has none.
        insists: the user wants kernels even if they are slower.
        contest: makes one, if the layer has several forms.
    """

    layer: str
    obstacle: str | None
    insists: bool
    contest: Callable[[], Contest] | None

    def preferences(self) -> list[str]:
        """The forms that work on this device, the best first. The first time, it holds a trial."""
        ranking = [*verdict_on(self).ranking, "auto"] if self.contest else ["auto"]
        return sorted(ranking, key=lambda form: not (self.insists and form == "fused"))


def by_trial(question: Question) -> str:
    """Several hosts might come to unlike verdicts, so only a training run lets them try."""
    return question.preferences()[0] if question.insists or devices.hosts() == 1 else "auto"


def without_kernels(_: Question) -> str:
    return "auto"


def on_trust(question: Question) -> str:
    """For a benchmark, which compares and times the forms itself."""
    return "auto" if question.obstacle else "fused"


# Within `with chooser(function)`, that function answers.
chooser = jax.make_user_context(by_trial)


def verdict_on(question: Question) -> Verdict:
    device, software = jax.local_devices()[0], () if question.obstacle else launches.software()
    machine = device.device_kind, device.client.platform_version, jaxlib.__version__, software
    name = f"verdict_{cache.digest_of(question.layer, machine, _digest_of_the_code())}.json"
    if name in _known:
        return _known[name]
    if not question.obstacle and any(x.trouble and x.lasts for x in _known.values()):
        return Verdict()  # Each further trial might hang for as long.
    try:
        verdict = Verdict(*json.loads(cache.read(name)))
    except OSError:
        with waiting("Trying the forms of a routed layer, once for this device"):
            verdict = _tried(question)
        if verdict.lasts:
            with contextlib.suppress(OSError):
                cache.keep(name, json.dumps(verdict).encode())
    is_news = verdict.trouble not in ("", *(x.trouble for x in _known.values()))
    if is_news and not question.obstacle:
        again = f" To try them again, delete {cache.path_of(name)}." if verdict.lasts else ""
        log.warning(f"Routing runs without its kernels, since {verdict.trouble}.{again}")
    _known[name] = verdict
    return verdict


def _tried(question: Question) -> Verdict:
    assert question.contest
    try:
        contest = outside_the_trace(question.contest)
        # A TPU admits one process only, and array forms cannot crash it.
        if question.obstacle:
            return outside_the_trace(contest.hold)
        return apart.hold(contest, jax.default_backend())
    except Exception as error:  # The usual array form needs no trial, so the work can go on.
        return Verdict.of_an_error(error, lasts=False)


@functools.cache
def _digest_of_the_code() -> str:
    paths = sorted(x for room in ("ops", "routing") for x in (_PACKAGE / room).rglob("*.*"))
    return cache.digest_of(
        *(x.read_bytes() for x in paths if x.suffix in (".py", ".cu", ".h", ".cc"))
    )

"""The form of each routed layer on an accelerator, for all hosts and for the whole of a run."""

import collections
import dataclasses
import json
from collections.abc import Mapping

import jax
import jax.numpy as jnp

from capsjax import devices
from capsjax.messages import counted, log
from capsjax.ops import forms
from capsjax.ops.trials import verdicts
from capsjax.ops.trials.verdicts import Question
from capsjax.training.step import Trainer


@dataclasses.dataclass(frozen=True)
class AgreedForms:
    """A chooser for `verdicts`. Other shapes, as of a small validation split, get no trial."""

    by_layer: tuple[tuple[str, str], ...] = ()
    obstacles: tuple[str, ...] = ()  # Why some layers have no kernels.

    def __call__(self, question: Question) -> str:
        return dict(self.by_layer).get(question.layer, "auto")

    def summary(self) -> list[str]:
        counts = collections.Counter(form.replace("auto", "array") for _, form in self.by_layer)
        counts_in_words = (
            f"the {form} form in {counted(n, 'layer')}" for form, n in counts.items()
        )
        reasons = [f"A layer has no kernels: {obstacle}." for obstacle in self.obstacles]
        return [f"Routing takes {', and '.join(counts_in_words)}.", *reasons] if counts else []


def agree_on_forms(trainer: Trainer, earlier: Mapping[str, str]) -> AgreedForms:
    """The leader's `earlier` forms, or else its fastest. All hosts must ask together.

    Kernels are used only if they have passed their trial on every host.
    """
    if forms.on_cpu():
        return AgreedForms()
    questions = _questions(trainer)
    own = {x.layer: _preferences(x, earlier.get(x.layer)) for x in questions}
    agreed = {}
    for layer, preferences in json.loads(devices.text_from_leader(json.dumps(own))).items():
        fails_somewhere = devices.on_any_host("fused" not in own.get(layer, ()))
        agreed[layer] = next(x for x in preferences if not (x == "fused" and fails_somewhere))
    if any(earlier.get(layer, form) != form for layer, form in agreed.items()):
        log.warning("Routing changes its form, so the run goes on with other rounding.")
    obstacles = dict.fromkeys(x.obstacle for x in questions if x.obstacle)
    return AgreedForms(tuple(agreed.items()), tuple(obstacles))


def _preferences(question: Question, earlier: str | None) -> list[str]:
    """The earlier form comes first, if it still works and the user does not ask for another."""
    if earlier in ("auto", *forms.ARRAY_FORMS) and not question.insists:
        return [earlier]  # An array form works on every host, and needs no trial.
    return sorted(question.preferences(), key=lambda form: not form == earlier == "fused")


def _questions(trainer: Trainer) -> list[Question]:
    """Those that the layers ask, for the images that one device takes at a time."""
    settings, questions = trainer.settings, list[Question]()

    def note(question: Question) -> str:
        questions.append(question)
        return "auto"

    count = settings.batch_size // (settings.accumulation * devices.count())
    images = jax.ShapeDtypeStruct((count, *trainer.preprocessing.model_shape), jnp.float32)
    with forms.as_configured(settings.routing_form, trainer.model.dtype), verdicts.chooser(note):
        jax.eval_shape(trainer.model.apply, trainer.state_shapes.variables, images)
    return questions

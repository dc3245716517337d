"""One architecture under several rules, beside uniform routing and no capsules."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from capsjax.analysis.verdicts import BASELINE
from capsjax.errors import InputError
from capsjax.models.contract import Model
from capsjax.models.layout import layers_of, weights_of
from capsjax.models.on_backbone import OnBackbone
from capsjax.models.registry import fields_of
from capsjax.models.resnet import ResNet
from capsjax.models.shallow import ShallowCaps
from capsjax.models.signal_caps import SignalCaps
from capsjax.models.unet import UNet
from capsjax.routing.registry import get_rule
from capsjax.settings.keys import Settings
from capsjax.settings.parsing import changed, with_model
from capsjax.training.plan import Plan, make_plan
from capsjax.training.preparation import Preparer

_RESNET_18_WEIGHTS = {2: 11.17e6, 3: 33.16e6}  # By the number of axes.
_WIDEST_CORE = 4096


def variants(
    settings: Settings, preparer: Preparer, rules: Sequence[str], passes: Sequence[int]
) -> dict[str, Plan]:
    """By name. Making the plans meets any pairing that is refused, before anything is trained."""
    if settings.init_from:
        raise InputError(
            "compare trains each variant from scratch, since a model to fine-tune brings its own "
            "rule and has no CNN. Leave out init_from."
        )
    task = preparer.for_run(settings).dataset.task
    if not (settings.model.model_class.rule_fields and task.suits(ResNet.tasks + UNet.tasks)):
        raise InputError("compare takes a model that has a routing rule, such as rescaps or ucaps.")
    plans = {}
    for rule in dict.fromkeys([*rules, BASELINE]):
        iterates = get_rule(rule).iterates
        for count in sorted(set(passes), reverse=True) if iterates else [1]:
            name = f"{rule}_{count}" if iterates else rule
            plans[name] = make_plan(
                changed(settings, routing_keys(settings, rule, count)), preparer
            )
    _require_no_other_rule(plans[BASELINE], BASELINE)
    if issubclass(settings.model.model_class, OnBackbone):
        return plans | {"linear": make_plan(_linear_like(plans[BASELINE]), preparer)}
    if task.suits(UNet.tasks):
        return plans | {"unet": make_plan(_unet_like(plans[BASELINE]), preparer)}
    return plans | {"cnn": make_plan(_cnn_like(plans[BASELINE]), preparer)}


def encoder_weights(plan: Plan) -> int:
    """Those that are trained, except the decoder's, which has no part in a prediction."""
    trainer = plan.trainer
    return weights_of(trainer.state_shapes.variables["params"], trainer.model.decoder_layers)


def routing_keys(settings: Settings, rule: str, passes: int) -> dict[str, str | int]:
    """The changes to a config that give all its routed layers this rule."""
    model, passes = settings.model.model_class, passes if get_rule(rule).iterates else 1
    fields = dict.fromkeys(model.rule_fields, rule) | dict.fromkeys(model.pass_fields, passes)
    return {f"model.{name}": value for name, value in fields.items()}


def _require_no_other_rule(plan: Plan, rule: str) -> None:
    """A layer that kept its own rule would route in the baseline too."""
    model = plan.trainer.model
    for layer in layers_of(model, plan.trainer.preprocessing.model_shape):
        if layer.rule not in (None, rule):
            raise InputError(
                f"compare sets the rule through {' and '.join(model.rule_fields)}, which the layer "
                f"{layer.name} does not follow. Pass it that field, or add its own to rule_fields."
            )


def _cnn_like(plan: Plan) -> Settings:
    """The same body without capsules, if there is such a model; or a ResNet-18 of like size."""
    if isinstance(model := plan.trainer.model, ShallowCaps):
        return _without_capsules(plan, "shallow_cnn", channels=model.channels)
    if plan.dataset.axes == 1:
        return _without_capsules(plan, "signal_cnn", **_body_for_signals(model))
    share = encoder_weights(plan) / _RESNET_18_WEIGHTS[plan.dataset.axes]
    channels = max(round(64 * math.sqrt(share)), 1)
    is_large = max(plan.view.preprocessing.model_shape[:-1]) > 64
    return _without_capsules(plan, "resnet", depth=18, width=channels / 64, large_stem=is_large)


def _body_for_signals(model: Model) -> dict[str, Any]:
    """With a convolution in place of the primary capsules. A user's model has another body."""
    if not isinstance(model, SignalCaps):
        return {"frame": None}
    channels = *model.channels, model.types * model.dim
    return {"frame": model.frame, "channels": channels, "kernel_size": model.kernel_size}


def _unet_like(plan: Plan) -> Settings:
    """With the same levels above its core, and about as many weights."""
    channels = plan.settings.model.options.get("channels", UNet.channels)

    def with_a_core_of(width: int) -> Settings:
        return with_model(plan.settings, "unet", channels=channels, core_channels=width)

    def weights(width: int) -> int:
        return dataclasses.replace(plan.trainer, settings=with_a_core_of(width)).parameters

    # They grow with the square of the width, so three counts give them all.
    tried, widths = (1, 2, 3), np.arange(1, _WIDEST_CORE)
    counts = np.polyval(np.polyfit(tried, list(map(weights, tried)), 2), widths)
    return with_a_core_of(int(widths[abs(counts - encoder_weights(plan)).argmin()]))


def _linear_like(plan: Plan) -> Settings:
    """The same body, frozen or not, under a linear head."""
    options = plan.settings.model.options
    of_the_body = {key: x for key, x in options.items() if key in fields_of(OnBackbone)}
    return _without_capsules(plan, "backbone_linear", **of_the_body)


def _without_capsules(plan: Plan, name: str, **options: Any) -> Settings:
    """The margin loss is for capsules, so a classifier gets cross-entropy."""
    settings, loss = with_model(plan.settings, name, **options), "cross_entropy"
    return changed(settings, {"loss.name": loss}) if loss in plan.dataset.task.losses else settings

"""Capsule networks in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

from capsjax.errors import InputError, TrainingError
from capsjax.layers.conv import ConvSquash
from capsjax.layers.routed import ConvCaps, DenseCaps
from capsjax.models.registry import create_model, list_models
from capsjax.ops.forms import use_forms
from capsjax.ops.losses import margin_loss
from capsjax.ops.squash import squash
from capsjax.routing.capsules import Capsules
from capsjax.routing.registry import list_rules, register_rule, route

if TYPE_CHECKING:
    from capsjax.inference.classifier import load
    from capsjax.inference.export import export
    from capsjax.training.config import get_config
    from capsjax.training.loop import train_and_evaluate

__version__ = "0.1.0"

__all__ = [
    "Capsules",
    "ConvCaps",
    "ConvSquash",
    "DenseCaps",
    "InputError",
    "TrainingError",
    "create_model",
    "export",
    "get_config",
    "list_models",
    "list_rules",
    "load",
    "margin_loss",
    "register_rule",
    "route",
    "squash",
    "train_and_evaluate",
    "use_forms",
]

# Imported on first use, so that the layers do not bring in Orbax and the rest of training.
_LAZY = {
    "export": "capsjax.inference.export",
    "get_config": "capsjax.training.config",
    "load": "capsjax.inference.classifier",
    "train_and_evaluate": "capsjax.training.loop",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'capsjax' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__

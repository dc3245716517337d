"""Capsule networks in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from capsjax.errors import InputError, TrainingError
    from capsjax.inference.classifier import load
    from capsjax.inference.export import export
    from capsjax.layers.conv import ConvSquash
    from capsjax.layers.routed import ConvCaps, DenseCaps
    from capsjax.models.contract import Model, Output
    from capsjax.models.registry import create_model, list_models, register_model
    from capsjax.ops.forms import use_forms
    from capsjax.ops.losses import margin_loss
    from capsjax.ops.squash import length, squash
    from capsjax.routing.capsules import Capsules
    from capsjax.routing.registry import list_rules, register_rule, route
    from capsjax.routing.votes import Tile, Votes
    from capsjax.settings.config import get_config
    from capsjax.training.run import train_and_evaluate

__version__ = "0.1.0"

__all__ = [
    "Capsules",
    "ConvCaps",
    "ConvSquash",
    "DenseCaps",
    "InputError",
    "Model",
    "Output",
    "Tile",
    "TrainingError",
    "Votes",
    "create_model",
    "export",
    "get_config",
    "length",
    "list_models",
    "list_rules",
    "load",
    "margin_loss",
    "register_model",
    "register_rule",
    "route",
    "squash",
    "train_and_evaluate",
    "use_forms",
]

# Names are imported on first use. So the layers bring in nothing of training, and the command is
# ready for Ctrl-C before JAX loads.
_HOMES = {
    "errors": ("InputError", "TrainingError"),
    "inference.classifier": ("load",),
    "inference.export": ("export",),
    "layers.conv": ("ConvSquash",),
    "layers.routed": ("ConvCaps", "DenseCaps"),
    "models.contract": ("Model", "Output"),
    "models.registry": ("create_model", "list_models", "register_model"),
    "ops.forms": ("use_forms",),
    "ops.losses": ("margin_loss",),
    "ops.squash": ("length", "squash"),
    "routing.capsules": ("Capsules",),
    "routing.registry": ("list_rules", "register_rule", "route"),
    "routing.votes": ("Tile", "Votes"),
    "settings.config": ("get_config",),
    "training.run": ("train_and_evaluate",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"capsjax.{module}"), name)
    raise AttributeError(f"module 'capsjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

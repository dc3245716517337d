"""Looking inside a trained model, and comparing rules. Figures are Matplotlib's."""

from capsjax.analysis.attacks import attack
from capsjax.analysis.figures import (
    plot_confusion,
    plot_couplings,
    plot_curves,
    plot_heat_maps,
    plot_mistakes,
    plot_pose_sweep,
    plot_reconstructions,
    plot_robustness,
)
from capsjax.analysis.flops import cost
from capsjax.analysis.health import capsule_health
from capsjax.analysis.heat import heat_map
from capsjax.analysis.robustness import robustness

__all__ = [
    "attack",
    "capsule_health",
    "cost",
    "heat_map",
    "plot_confusion",
    "plot_couplings",
    "plot_curves",
    "plot_heat_maps",
    "plot_mistakes",
    "plot_pose_sweep",
    "plot_reconstructions",
    "plot_robustness",
    "robustness",
]

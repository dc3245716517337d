"""Looking inside a trained model, and comparing rules. Figures are Matplotlib's."""

from capsjax.analysis.figures import (
    plot_confusion,
    plot_couplings,
    plot_curves,
    plot_mistakes,
    plot_pose_sweep,
    plot_reconstructions,
    plot_robustness,
)
from capsjax.analysis.health import capsule_health
from capsjax.analysis.robustness import robustness

__all__ = [
    "capsule_health",
    "plot_confusion",
    "plot_couplings",
    "plot_curves",
    "plot_mistakes",
    "plot_pose_sweep",
    "plot_reconstructions",
    "plot_robustness",
    "robustness",
]

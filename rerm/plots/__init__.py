"""Pictures of sets, verdicts and methods at work. They need the `plot` extra.

A static figure draws on the Matplotlib axes that it is given, or on new ones, and returns them.
To read the code, start with `scene`: rows in the plane with their sets, which most figures draw.
"""

from rerm.plots import extra  # noqa: F401  (first, to name the extra before an import fails)
from rerm.plots.curves import plot_certified_accuracy, plot_convergence
from rerm.plots.images import plot_attack
from rerm.plots.rounds import animate_rounds, plot_rounds
from rerm.plots.verdicts import plot_sets, plot_verdicts
from rerm.plots.witness import plot_witness

__all__ = [
    "animate_rounds",
    "plot_attack",
    "plot_certified_accuracy",
    "plot_convergence",
    "plot_rounds",
    "plot_sets",
    "plot_verdicts",
    "plot_witness",
]

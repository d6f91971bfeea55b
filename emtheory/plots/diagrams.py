"""Circles and arrows: graphical models, and trellises."""

from collections.abc import Collection, Iterable, Mapping

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Rectangle

from emtheory.plots.style import BOUND, DATA, LIKELIHOOD

_RADIUS = 0.3


def diagram(
    nodes: Mapping[str, tuple[float, float]],
    arrows: Iterable[tuple[str, str]],
    *,
    observed: Collection[str] = (),
    parameters: Collection[str] = (),
    plates: Mapping[str, Collection[str]] | None = None,
    highlight: Collection[tuple[str, str]] = (),
    ax: Axes | None = None,
) -> Axes:
    """A graphical model or a trellis. A latent variable is an open circle.

    Parameters
    ----------
    nodes : dict
        Each node's label, in TeX without the dollar signs, and its place. Neighbours look best
        1 to 1.5 apart.
    arrows : pairs of labels
        From a parent to its child.
    observed, parameters : labels
        The nodes to shade, and those to write without a circle.
    plates : dict
        Each plate's label, such as ``"n"``, and the nodes that it repeats. Outer plates come last.
    highlight : pairs of labels
        Arrows to draw in colour. The rest are then faint.

    Returns
    -------
    Axes

    Examples
    --------
    >>> nodes = {"z": (0, 0), "x": (1.3, 0)}
    >>> ax = em.plots.diagram(nodes, [("z", "x")], observed=["x"], plates={"n": nodes})
    """
    ax = ax or plt.gca()
    at = {name: np.array(place, float) for name, place in nodes.items()}
    for name, (across, up) in nodes.items():
        fill = "#cfd3d8" if name in observed else "white"
        ax.add_patch(
            Circle((across, up), _RADIUS, fc=fill, ec=LIKELIHOOD, visible=name not in parameters)
        )
        ax.text(across, up, f"${name}$", ha="center", va="center", size=13)
    for parent, child in arrows:
        along = at[child] - at[parent]
        rim = _RADIUS * along / np.linalg.norm(along)
        style = {"arrowstyle": "-|>", "color": LIKELIHOOD, "lw": 1, "shrinkA": 0, "shrinkB": 0}
        if (parent, child) in highlight:
            style.update(color=BOUND, lw=2)
        elif highlight:
            style.update(color=DATA)
        ax.annotate("", at[child] - rim, at[parent] + rim, arrowprops=style)
    margins = dict.fromkeys(at, _RADIUS)
    for label, inside in (plates or {}).items():
        margins |= {name: margins[name] + 0.25 for name in inside}
        low = np.min([at[name] - margins[name] for name in inside], axis=0)
        high = np.max([at[name] + margins[name] for name in inside], axis=0)
        ax.add_patch(Rectangle((low[0], low[1]), *(high - low), fill=False, ec=DATA))
        ax.text(high[0] - 0.05, low[1] + 0.04, f"${label}$", ha="right", va="bottom")
    ax.set_aspect("equal", adjustable="datalim")  # keeps the figure's width, and so its scale
    ax.autoscale_view()
    ax.set_axis_off()
    return ax

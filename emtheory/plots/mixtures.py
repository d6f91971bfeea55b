"""A Gaussian mixture over its data."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from emtheory._base.params import Params, columns_of, with_columns
from emtheory._base.types import Array, Data, Theta
from emtheory._data.arrays import matched, names
from emtheory._data.frames import chosen, headings
from emtheory._data.sequences import all_steps
from emtheory.derivation.inputs import checked_inputs
from emtheory.families import Gaussian
from emtheory.models import HMM, GaussianMixture
from emtheory.plots.style import COMPONENTS, DATA, LIKELIHOOD

MOST_COLUMNS = 15


def mixture(
    theta: Theta, x: Data, *, columns: Sequence | None = None, ax: Axes | None = None
) -> Any:
    """A Gaussian mixture over its data, with a frame's names on the axes. Gaps are allowed.

    In one dimension: a histogram, each weighted component, and their sum. In two: points tinted
    by their responsibilities, and each component's ellipses at one and two standard deviations.
    In more, up to 15: a pairs plot, with the first picture on the diagonal and the second below.
    If x has one column more than θ, the last holds labels. Of a frame, only the columns that were
    fitted are used. For a Gaussian HMM, each state is weighted by its share of the steps of x.

    Parameters
    ----------
    columns : sequence, optional
        The names, or for an array the positions, of the columns to draw. All of x sets the tints.
    ax : Axes, optional
        A pairs plot takes over its place, or by default makes a new figure.

    Returns
    -------
    Axes, or for a pairs plot a (d, d) array of them

    Examples
    --------
    >>> x = em.datasets.iris()
    >>> result = em.fit(em.models.GaussianMixture(3), x, rng=0)
    >>> em.plots.mixture(result.theta, x).shape
    (4, 4)
    """
    theta, x, r, given = _as_mixture(Params(theta), x)
    K, d = theta.means.shape
    every = list(given or range(d))[:d]
    shown = list(range(len(every))) if columns is None else _positions(columns, every)
    if not 0 < len(shown) <= MOST_COLUMNS:
        raise ValueError(f"mixture draws 1 to {MOST_COLUMNS} columns; choose them with columns=")
    colors = to_rgba_array([COMPONENTS[k % len(COMPONENTS)] for k in range(K)])
    tints = (r @ colors).clip(0, 1)

    def label(axis: Any, j: int) -> None:
        plain = "$x$" if len(every) == 1 else f"$x_{{{j + 1}}}$"
        axis.set_label_text(str(every[j]) if given else plain, parse_math=not given)

    def draw(ax: Axes, *js: int) -> Axes:
        covariances = theta.covariances[:, js][:, :, js]
        margin = Params(weights=theta.weights, means=theta.means[:, js], covariances=covariances)
        if len(js) == 1:
            _densities(ax, margin, x[:, js[0]], colors)
        else:
            _ellipses(ax, margin, x[:, js], colors, tints, 12 if len(shown) == 2 else 5)
        for axis, j in zip((ax.xaxis, ax.yaxis), js):
            label(axis, j)
        return ax

    if len(shown) <= 2:
        return draw(ax or plt.gca(), *shown)
    axes = _square(len(shown), ax)
    for (i, j), panel in np.ndenumerate(axes):
        panel.set_visible(j <= i)
        if j <= i:
            draw(panel, *dict.fromkeys([shown[j], shown[i]])).label_outer()
        if j == i:
            panel.set(yticks=[], ylabel="")
    return axes


def _as_mixture(theta: Params, x: Data) -> tuple[Params, Array, Array, Sequence | None]:
    """θ with weights, the rows of x, their responsibilities, and the names of the columns."""
    if "means" not in theta or "covariances" not in theta:
        raise ValueError(f"mixture draws means and covariances, and θ has only {list(theta)}")
    K, d = len(theta.means), theta.means.shape[-1]
    known = columns_of(theta)
    if known and len(known) > d:
        own = set(names(x) or ())
        if np.prod(np.shape(x)[1:]) == d or set(known) - own == {known[-1]}:
            known = known[:d]  # a labelled fit, shown without its labels
    x = matched(chosen(x, known), known)
    given, theta = known or headings(x), with_columns(theta, known)
    if "transition" in theta:
        chain = HMM(K, Gaussian(), missing=True)
        is_one = not isinstance(x, list | tuple) and np.ndim(x) < 3
        theta, x = checked_inputs(chain, theta, [x] if is_one else x)
        r = chain.responsibilities(theta, x)
        return Params(theta, weights=r.mean(axis=0)), all_steps(x), r, given
    labelled = bool(np.prod(np.shape(x)[1:]) == d + 1 and len(known or ()) != d)
    model = GaussianMixture(K, missing=True, labelled=labelled)
    theta, x = checked_inputs(model, theta, x)
    return theta, x, model.responsibilities(theta, x), given


def _positions(columns: Sequence, every: list) -> list[int]:
    absent = [name for name in columns if name not in every]
    if absent:
        raise ValueError(f"x has no column {absent[0]!r}; it has {every}")
    return [every.index(name) for name in columns]


def _square(d: int, ax: Axes | None) -> Array:
    if ax is None:
        side = max(6.4, 1.3 * d)
        return plt.subplots(d, d, sharex="col", figsize=(side, side), layout="constrained")[1]
    place: Any = ax.get_subplotspec()
    ax.set_visible(False)
    if place is None:  # the axes were placed by hand
        left, bottom, right, top = ax.get_position().extents
        grid = ax.figure.add_gridspec(d, d, left=left, bottom=bottom, right=right, top=top)
        return np.asarray(grid.subplots(sharex="col"))
    return place.subgridspec(d, d).subplots(sharex="col")


def _densities(ax: Axes, theta: Params, x: Array, colors: Array) -> None:
    model = GaussianMixture(len(colors))
    ax.hist(x[~np.isnan(x)], bins=30, density=True, color=DATA, alpha=0.35)
    # Each component has points of its own, or a narrow one could fall between the others.
    low, high = ax.get_xlim()
    sd = np.sqrt(theta.covariances[:, 0])
    own = (theta.means + sd * np.linspace(-5, 5, 81)).clip(low, high)
    grid = np.union1d(np.linspace(low, high, 300), own)
    for k, color in enumerate(colors):
        ax.plot(grid, np.exp(model.log_joint(theta, grid, np.full(len(grid), k))), color=color)
    density = np.exp(model.log_likelihood(theta, grid))
    ax.plot(grid, density, color=LIKELIHOOD, linewidth=1.2, linestyle="--")
    ax.set(ylabel="density")


def _ellipses(ax: Axes, theta: Params, x: Array, colors: Array, tints: Array, size: int) -> None:
    ax.scatter(x[:, 0], x[:, 1], c=tints, s=size, alpha=0.7, linewidths=0)
    angles = np.linspace(0, 2 * np.pi, 80)
    circle = np.array([np.cos(angles), np.sin(angles)])
    for mean, root, color in zip(theta.means, np.linalg.cholesky(theta.covariances), colors):
        for radius in (1, 2):
            ax.plot(*(mean[:, None] + radius * root @ circle), color=color, linewidth=2 / radius)

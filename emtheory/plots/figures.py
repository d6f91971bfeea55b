"""Pictures that recur through the book, for any model that fits their description."""

from collections.abc import Sequence
from itertools import cycle

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from emtheory._base.params import Params, columns_of
from emtheory._base.types import Data, Theta
from emtheory._data.frames import chosen
from emtheory.derivation.inputs import checked_inputs
from emtheory.derivation.model import Model
from emtheory.derivation.quantities import elbo, kl, log_likelihood
from emtheory.distributions import Distribution
from emtheory.fitting.result import Fit
from emtheory.plots.style import BOUND, COMPONENTS, DATA, GAP, LIKELIHOOD
from emtheory.selection import Selection


def trace(result: Fit, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """The objective of a fit against the step.

    Returns
    -------
    Axes

    Examples
    --------
    >>> x = em.datasets.faithful()
    >>> result = em.fit(em.models.GaussianMixture(2), x, rng=0)
    >>> em.plots.trace(result).get_ylabel()
    'log-likelihood'
    """
    ax = ax or plt.gca()
    color = None if label else LIKELIHOOD
    ax.plot(result.trace, marker="o" if result.steps <= 40 else None, color=color, label=label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="step $k$", ylabel=result.objective)
    if label:
        ax.legend()
    return ax


def bic(selection: Selection, *, ax: Axes | None = None) -> Axes:
    """The BIC of each model that `select` compared, with the best ringed. Lower is better.

    If the models have a K, that is the axis, and those that differ only in K are joined. A hollow
    point is a fit that did not converge, or has a component on very few rows.

    Returns
    -------
    Axes

    Examples
    --------
    >>> models = [em.models.PoissonMixture(K) for K in (1, 2, 3)]
    >>> em.plots.bic(em.select(models, em.datasets.earthquakes(), rng=0)).get_ylabel()
    'BIC'
    """
    ax = ax or plt.gca()
    fits = selection.fits
    lines: dict[str, list] = {}
    size = next((a for a in "KLH" if all(hasattr(f.model, a) for f in fits)), None)
    for f in fits:
        across = getattr(f.model, size) if size else f.n_parameters
        name = repr(f.model).replace(f"({across}", f"({size}", 1) if size else repr(f.model)
        lines.setdefault(name, []).append((across, f.bic, f.spike or not f.converged))
    ax.plot(*next(iter(lines.values()))[0][:2], "o", ms=13, mfc="none", color=LIKELIHOOD)
    for (name, points), color in zip(lines.items(), cycle(COMPONENTS)):
        across, heights, doubtful = np.array(sorted(points)).T
        ax.plot(across, heights, "o-", color=color, label=name)
        ax.plot(across[doubtful > 0], heights[doubtful > 0], "o", color=color, mfc="white")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel=f"${size}$" if size else "free parameters", ylabel="BIC")
    plt.setp(ax.legend(fontsize="small").get_texts(), parse_math=False)
    return ax


def bounds(
    model: Model,
    x: Data,
    name: str,
    grid: ArrayLike,
    *,
    given: Sequence[Theta],
    ax: Axes | None = None,
) -> Axes:
    """ℓ along the scalar parameter ``name``, and the bound that touches it at each θ in ``given``.

    Any other parameters are held at their values in the last θ.

    Returns
    -------
    Axes

    Examples
    --------
    >>> coin, grid = em.models.NoisyCoin(), np.linspace(0.1, 0.9, 9)
    >>> ax = em.plots.bounds(coin, [1], "heads", grid, given=[{"heads": 0.5}])
    """
    ax = ax or plt.gca()
    grid, x = np.asarray(grid), chosen(x, columns_of(given[-1]))
    line = [Params(given[-1]).replace(**{name: value}) for value in grid]
    heights = np.array([log_likelihood(model, theta, x) for theta in line])
    ax.plot(grid, heights, color=LIKELIHOOD, label=r"$\ell(\theta)$", zorder=3)
    for k, old in enumerate(given, start=1):
        q = model.posterior(*checked_inputs(model, old, x, "given"))
        bound = [elbo(model, theta, x, q) for theta in line]
        label = "ELBO" if k == len(given) else None
        ax.plot(grid, bound, color=BOUND, alpha=1 if label else 0.35, label=label)
        ax.plot(old[name], log_likelihood(model, old, x), "o", color=BOUND, zorder=4)
    # The bounds plunge at the edges, and would flatten ℓ if they set the scale.
    low, high = heights[np.isfinite(heights)].min(), heights.max()
    ax.set(
        xlabel=r"$\theta$", ylabel="nats", ylim=(low - (high - low) / 4, high + (high - low) / 8)
    )
    ax.legend()
    return ax


def decomposition(
    model: Model, theta: Theta, x: Data, q: Distribution, *, ax: Axes | None = None
) -> Axes:
    """ℓ as the ELBO with the KL gap stacked on it, each computed on its own.

    Returns
    -------
    Axes

    Examples
    --------
    >>> q = em.distributions.Categorical([[0, 0]])
    >>> ax = em.plots.decomposition(em.models.NoisyCoin(), {"heads": 0.5}, [1], q)
    """
    ax = ax or plt.gca()
    x = chosen(x, columns_of(theta))
    height = log_likelihood(model, theta, x)
    bound = elbo(model, theta, x, q)
    gap = kl(q, model.posterior(*checked_inputs(model, theta, x)))
    ax.bar(0, gap, bottom=bound, width=0.6, color=GAP, alpha=0.6, label=f"KL = {abs(gap):.3f}")
    ax.hlines(height, -0.5, 0.5, color=LIKELIHOOD, label=rf"$\ell$ = {height:.3f}")
    ax.hlines(bound, -0.4, 0.4, color=BOUND, linewidth=3, label=f"ELBO = {bound:.3f}")
    ax.use_sticky_edges = False
    ax.set(xticks=[], xlim=(-0.6, 2.4), ylabel="nats")
    ax.legend(loc="center right")
    return ax


def sampling_distribution(estimates: ArrayLike, exact: float, *, ax: Axes | None = None) -> Axes:
    """A histogram of repeated estimates, shape (repeats,), with their mean and the exact value.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = em.plots.sampling_distribution([0.4, 0.5, 0.7], exact=0.5)
    """
    ax = ax or plt.gca()
    estimates = np.asarray(estimates)
    values, counts = np.unique(estimates.round(12), return_counts=True)
    if 1 < len(values) <= 40:  # bins would beat against the lattice of a discrete estimate
        width = 0.8 * np.diff(values).min()
        ax.bar(values, counts / len(estimates), width=width, color=DATA, alpha=0.6)
    else:
        shares = np.full(len(estimates), 1 / len(estimates))
        ax.hist(estimates, bins=40, weights=shares, color=DATA, alpha=0.6)
    ax.axvline(exact, color=LIKELIHOOD, label="exact")
    ax.axvline(estimates.mean(), color=GAP, linestyle="--", label="mean of estimates")
    ax.set(xlabel="estimate", ylabel="share of repeats")
    ax.legend()
    return ax

"""Choosing among models by BIC."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from emtheory._base import tables
from emtheory._base.errors import ConvergenceWarning
from emtheory._base.types import Data
from emtheory.derivation.measures import require_comparable
from emtheory.derivation.model import Model
from emtheory.fitting.fit import fit_quietly, no_lower_than
from emtheory.fitting.result import Fit


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Selection(tables.Report):
    """The result of `select`. It prints as a table, and `plots.bic` draws it.

    Attributes
    ----------
    fits : sequence of Fit
        Those that were compared, lowest BIC first.
    left_out : sequence of (Model, str)
        The other models, each with the reason.

    Examples
    --------
    >>> models = [em.models.PoissonMixture(K) for K in (1, 2)]
    >>> em.select(models, em.datasets.earthquakes(), rng=0)
    model              log-lik.  params     BIC  behind
    PoissonMixture(2)   -360.37       3  734.76    0.00
    PoissonMixture(1)   -391.92       1  788.51   53.75
    """

    fits: Sequence[Fit]
    left_out: Sequence[tuple[Model, str]]

    @property
    def best(self) -> Fit:
        """The fit with the lowest BIC."""
        return self.fits[0]

    def _parts(self) -> tables.Parts:
        rows = [["model", "log-lik.", "params", "BIC", "behind"]]
        notes = []
        for fit in self.fits:
            name = repr(fit.model)
            doubts = _doubts(fit)
            if doubts:
                notes.append(f"* {name}: {', and '.join(doubts)}.")
                name += " *"
            figures = f"{fit.log_likelihood:.2f}", str(fit.n_parameters), f"{_bic(fit):.2f}"
            rows.append([name, *figures, f"{_bic(fit) - _bic(self.best):.2f}"])
        return [], rows, notes + [f"{model!r} was left out: {why}" for model, why in self.left_out]


def _bic(fit: Fit) -> float:
    assert fit.bic is not None  # or it would have been left out
    return fit.bic


def _doubts(fit: Fit) -> list[str]:
    doubts = []
    if not fit.converged:
        doubts.append(f"it stopped by {fit.reason}")
    if fit.spike:
        doubts.append("a component rests on very few rows")
    return doubts


def select(models: Iterable[Model], x: Data, **options: Any) -> Selection:
    """Fit each model to the same ``x``, passing ``options`` to `fit`, and rank them by BIC.

    A model is left out if it collapses from every start, since a collapse can make the likelihood
    as large as you like, or if it cannot be fitted to these data at all. A fit in which
    a component rests on very few rows is compared, but is marked. Unlike likelihoods are refused:
    those of different columns, such as a regression's and a joint one, or a mass and a density.

    A model that ends below a smaller one of its kind is started again from the smaller's fit.

    Returns
    -------
    Selection

    Examples
    --------
    >>> models = [em.models.GaussianMixture(K) for K in (1, 2, 3)]
    >>> em.select(models, em.datasets.faithful()[:, 1], rng=0).best.model
    GaussianMixture(2)
    """
    models = list(models)
    require_comparable(models, x)
    fits = []
    left_out = []
    for model in models:
        try:
            result, _ = fit_quietly(model, x, **options)
        except ValueError as error:
            left_out.append((model, str(error)))
            continue
        if result.bic is not None:
            fits.append(result)
        else:
            collapsed = result.reason == "degenerate"
            left_out.append((model, result.message if collapsed else "it has no log-likelihood"))
    fits.sort(key=lambda result: result.n_parameters)
    for i in range(len(fits)):
        # From the highest, since one that is no lower than that is no lower than the rest.
        for smaller in sorted(fits[:i], key=lambda result: -(result.log_likelihood or 0)):
            fits[i] = no_lower_than(smaller, fits[i], x, **options)
    if not fits:
        first = "; {!r}: {}".format(*left_out[0]) if left_out else ""
        raise ValueError(f"no model is left to compare{first}")
    selection = Selection(fits=sorted(fits, key=_bic), left_out=left_out)
    if not selection.best.converged:
        warnings.warn(selection.best.message, ConvergenceWarning, stacklevel=2)
    return selection

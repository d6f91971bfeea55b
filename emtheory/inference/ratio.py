"""The likelihood-ratio test, by parametric bootstrap."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emtheory._base import tables
from emtheory._base.errors import ConvergenceWarning, InformationWarning
from emtheory._base.params import Params
from emtheory._base.progress import counter
from emtheory._base.types import Array, Data, Seed
from emtheory._data.arrays import whole
from emtheory.derivation.measures import require_comparable
from emtheory.derivation.model import Model, require_model
from emtheory.derivation.problem import Problem, repeated_rows
from emtheory.derivation.shortcuts import defines, missing
from emtheory.fitting.fit import fit_quietly, no_lower_than
from emtheory.fitting.result import Fit
from emtheory.inference._gaps import simulated
from emtheory.inference._refits import Refits, account


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RatioTest(tables.Report):
    """What `likelihood_ratio_test` returns.

    Attributes
    ----------
    statistic : float
        Twice the alternative's gain in ℓ.
    p_value : float
        (1 + the replicates that are at least as large) / (1 + all the replicates).
    replicates : array
        The statistic on each data set that was drawn from the null's fit.
    null, alternative : Fit
    failed, reasons
        As for `Bootstrap`.

    Examples
    --------
    >>> models = [em.models.PoissonMixture(K) for K in (1, 2)]
    >>> test = em.likelihood_ratio_test(*models, [0, 1, 0, 9, 11], draws=9, rng=0)
    >>> print(test.replicates.shape, test.alternative.model)
    (9,) PoissonMixture(2)
    """

    statistic: float
    p_value: float
    replicates: Array
    null: Fit
    alternative: Fit
    failed: int
    reasons: Mapping[str, int]

    def _parts(self) -> tables.Parts:
        rows = [["model", "log-likelihood", "parameters"]]
        for fit in self.null, self.alternative:
            rows.append([repr(fit.model), f"{fit.log_likelihood:.3f}", str(fit.n_parameters)])
        reached = round(self.p_value * (len(self.replicates) + 1)) - 1
        notes = [f"{reached} of {len(self.replicates)} replicates reached the statistic."]
        if self.failed:
            notes.append(account(len(self.replicates), self.reasons))
        if self.alternative.spike:
            notes.append("In the alternative, a component rests on very few rows.")
        title = "Likelihood-ratio test, by parametric bootstrap"
        return [title, f"statistic = {self.statistic:.3f}, p = {self.p_value:.3g}"], rows, notes


def likelihood_ratio_test(
    null: Model | Fit,
    alternative: Model | Fit,
    x: Data,
    *,
    draws: int = 199,
    sample_weight: ArrayLike | None = None,
    progress: bool | None = None,
    rng: Seed = None,
    **options: Any,
) -> RatioTest:
    """Test a model against a larger one, such as K components against K + 1, without using χ².

    Both are fitted to x, and then, by the very same search, to ``draws`` data sets simulated from
    the null's fit. For that reason a `Fit` stands only for its model. The null needs ``simulate``,
    and both need ``log_likelihood``. The other arguments are as for `bootstrap`, and ``options``
    go to every `fit`. An alternative that ends below the null is started again from the null's fit.

    Gaps may depend on the columns that have none: a simulated row is given the gaps of the row of x
    that is most like it in those. A sequence keeps its gaps in place.

    Returns
    -------
    RatioTest

    Examples
    --------
    >>> models = [em.models.PoissonMixture(K) for K in (1, 2)]
    >>> test = em.likelihood_ratio_test(*models, em.datasets.earthquakes(), draws=19, rng=0)
    >>> print(f"{test.statistic:.1f}, p = {test.p_value}")
    63.1, p = 0.05
    """
    draws = whole("draws", draws)
    models = [m.model if isinstance(m, Fit) else m for m in (null, alternative)]
    _require_method(models[0], "simulate")
    for model in models:
        _require_method(model, "log_likelihood")
    require_comparable(models, x)
    like = repeated_rows(Problem.of(models[0], x, sample_weight).units, "data are simulated").x
    refits = Refits(rng, options)
    small, large = (
        fit_quietly(model, x, sample_weight=sample_weight, rng=refits.rng, **refits.options)[0]
        for model in models
    )
    large = _above(small, large, x, refits, sample_weight=sample_weight)
    _require_nested(small, large)
    # Where the extra component is not needed the top is flat, and a slow run is all but on it.
    good = "converged", "max_iter", "passes"
    replicates = []
    with counter("Bootstrap", " refits", progress, draws) as tick:
        for _ in range(draws):
            new = simulated(small.model, Params(dict(small.theta)), like, refits.rng)
            first = refits.attempt(small.model, new, good)
            second = refits.attempt(large.model, new, good) if first else None
            if first and second:
                replicates.append(_ratio(first, _above(first, second, new, refits)))
            tick()
    refits.report(len(replicates), least=1)
    statistic = _ratio(small, large)
    found = np.array(replicates)
    return RatioTest(
        statistic=statistic,
        p_value=float(1 + np.sum(found >= statistic - 1e-6)) / (1 + len(found)),
        replicates=found,
        null=small,
        alternative=large,
        failed=refits.failures.total(),
        reasons=dict(refits.failures),
    )


def _require_method(model: Model, method: str) -> None:
    require_model(model)
    if not defines(model, method):
        raise missing(model, method, "a likelihood-ratio test needs it")


def _gain(small: Fit, large: Fit) -> float:
    if small.log_likelihood is None or large.log_likelihood is None:
        raise ValueError("a likelihood-ratio test needs ℓ, which cannot be computed at this size")
    return large.log_likelihood - small.log_likelihood


def _above(small: Fit, large: Fit, x: Data, refits: Refits, **more: Any) -> Fit:
    """On a boundary the two tops are one, and a shortfall that is within `tol` is no miss."""
    if _gain(small, large) > -1e-6:
        return large
    return no_lower_than(small, large, x, rng=refits.rng, **refits.options, **more)


def _ratio(small: Fit, large: Fit) -> float:
    return max(2 * _gain(small, large), 0.0)


def _require_nested(small: Fit, large: Fit) -> None:
    for result in small, large:
        if result.reason in ("degenerate", "decreased"):
            raise ValueError(f"{result.model!r} could not be fitted to x. {result.message}")
        if not result.converged:
            warnings.warn(result.message, ConvergenceWarning, stacklevel=3)
    if small.n_parameters >= large.n_parameters:
        raise ValueError(
            f"the null has {small.n_parameters} free parameters and the alternative "
            f"{large.n_parameters}; pass the smaller model first"
        )
    if _gain(small, large) < -1e-3:
        message = "The alternative fits worse than the null, so it may not contain the null."
        warnings.warn(message, InformationWarning, stacklevel=3)

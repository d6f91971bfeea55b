"""Multiple imputation, and Rubin's rules for pooling what is done with it."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from emtheory._base import tables
from emtheory._base.params import Params, columns_of
from emtheory._base.progress import counter
from emtheory._base.types import Array, Data, Rng, Seed
from emtheory._data.arrays import as_floats, matched, names, take, whole
from emtheory._data.frames import completed, row_names
from emtheory.derivation.shortcuts import defines, missing
from emtheory.fitting.result import Fit
from emtheory.inference._entries import grid, own_problem, tail
from emtheory.inference._refits import Refits


def impute(
    result: Fit,
    x: Data,
    *,
    draws: int = 20,
    progress: bool | None = None,
    rng: Seed = None,
    **options: Any,
) -> list[Data]:
    """Completed copies of the data that were fitted, for an analysis that cannot take gaps.

    Each copy has a θ of its own, from a bootstrap refit, so that the copies differ as much as θ is
    uncertain. Its gaps are then drawn from their posterior, by the model's ``fill``. Analyse every
    copy, and combine the results with `pool`. Rows are resampled, and sequences are simulated. The
    gaps must be missing at random, and x must include every variable that the analysis will use.
    The other arguments are as for `bootstrap`, but there are no weights.

    Returns
    -------
    list
        ``draws`` copies. Those of a frame are frames, with its names, order and index.

    Examples
    --------
    >>> x = em.datasets.airquality()
    >>> copies = em.impute(em.fit(em.models.MissingNormal(), x), x, draws=3, rng=0)
    >>> print(len(copies), np.isnan(x).sum(), np.isnan(copies).sum())
    3 44 0
    """
    if "sample_weight" in options:
        raise TypeError(
            "impute takes no sample_weight, since each repeat of a row needs draws of its own; "
            "repeat the rows, and fit and impute those"
        )
    draws = whole("draws", draws)
    problem = own_problem(result, x, None)
    if result.model.units != "groups" and len(names(x) or ()) > len(result.columns or ()) > 0:
        raise ValueError(f"x has more columns than {result.columns}, and only those can be imputed")
    has_sequences = len(problem) == 1 or result.model.count_observations(problem.x).max() > 1
    refits = Refits(rng, options)
    attempts = refits.of_replicates(result, problem, "parametric" if has_sequences else "rows")
    thetas = (theta for theta in islice(attempts, 2 * draws + 10) if theta is not None)
    ordered = matched(x, columns_of(result.theta))
    copies = []
    with counter("Imputation", " copies", progress, draws) as tick:
        for theta in islice(thetas, draws):
            # A replicate may lack a rare level, and its θ would then rule out a row of x.
            theta = problem.between(result.theta, theta, 1 - 1e-9)
            filled = _filled(result.model, theta, problem.x, refits.rng)
            copies.append(matched(completed(ordered, filled), names(x)))
            tick()
    refits.report(len(copies), least=draws)
    return copies


def _filled(model: Any, theta: Params, x: Data, rng: Rng) -> Data:
    """Without a `fill` of the model's own, z must be the completed table."""
    if defines(model, "fill"):
        return model.fill(theta, x, rng)
    z = model.posterior(theta, x).sample(rng)
    x = as_floats(x)
    gaps = np.isnan(x)
    if np.shape(z) != x.shape or not np.allclose(z[~gaps], x[~gaps], rtol=1e-12, atol=0):
        raise missing(model, "fill", "`impute` does without it if z is x with its gaps filled")
    return np.where(gaps, z, x)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Pooled(tables.Report):
    """What `pool` returns. It prints as a table. Each attribute is shaped like one estimate.

    Attributes
    ----------
    estimate : array
        The mean over the copies.
    within, between : array
        The mean of the variances, and the variance of the estimates.
    standard_error : array
        The root of within + (1 + 1/m) · between, for m copies.
    df : array
        The degrees of freedom of the t distribution that `interval` uses.
    missing_information : array
        The estimated fraction of the information that the gaps have cost.

    Examples
    --------
    >>> pooled = em.pool([1, 2, 3], [1, 1, 1])
    >>> print(pooled.within, pooled.between)
    1.0 1.0
    """

    estimate: Array
    within: Array
    between: Array
    standard_error: Array
    df: Array
    missing_information: Array
    _labels: list[str]

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper ends."""
        reach = -stdtrit(np.minimum(self.df, 1e15), tail(level)) * self.standard_error
        return self.estimate - reach, self.estimate + reach

    def _parts(self) -> tables.Parts:
        titles = "estimate", "std. error", "95% from", "to"
        values = self.estimate, self.standard_error, *self.interval()
        rows = grid(self._labels, dict(zip(titles, map(np.ravel, values))))
        more = zip(np.ravel(self.df), np.ravel(self.missing_information))
        extra = [["df", "missing"], *([f"{df:.1f}", f"{share:.0%}"] for df, share in more)]
        return ["Pooled by Rubin's rules"], [a + b for a, b in zip(rows, extra)], []


def pool(estimates: ArrayLike, variances: ArrayLike, *, df: float | None = None) -> Pooled:
    """Combine the analyses of imputed copies, by Rubin's rules.

    Parameters
    ----------
    estimates, variances : (m, ...)
        From each of m copies, the estimates and their squared standard errors. Frames, and lists
        of pandas series, are matched by name.
    df : float, optional
        The degrees of freedom that one analysis would have with no gaps. With it, those of the
        result have Barnard and Rubin's (1999) adjustment for small samples.

    Returns
    -------
    Pooled

    Examples
    --------
    >>> pooled = em.pool([1, 2, 3], [1, 1, 1])
    >>> print(f"{pooled.estimate} ± {pooled.standard_error:.3f}, df = {pooled.df:.3f}")
    2.0 ± 1.528, df = 6.125
    """
    named = _names(estimates) or _names(variances)
    q = as_floats(_in_order(estimates, named), "estimates")
    u = as_floats(_in_order(variances, named), "variances")
    if q.shape != u.shape:
        raise ValueError(
            f"estimates has shape {q.shape}, but variances {u.shape}; give one variance for each "
            "estimate, such as the diagonal of a covariance matrix"
        )
    m = len(q)
    if m < 2:
        raise ValueError(f"pooling needs at least 2 imputations along the first axis, not {m}")
    if not (np.isfinite(q).all() and np.isfinite(u).all() and (u >= 0).all()):
        raise ValueError("estimates must be finite, and variances finite and not negative")
    if df is not None and not df > 0:
        raise ValueError(f"df must be positive, not {df}")
    within = u.mean(axis=0)
    between = (q - q[0]).var(axis=0, ddof=1)
    total = within + (1 + 1 / m) * between
    share = (1 + 1 / m) * between / np.where(total > 0, total, 1)
    with np.errstate(divide="ignore"):
        inverse = share**2 / (m - 1)
        if df is not None:
            inverse = inverse + (1 + 2 / (df + 1)) / df / (1 - share)
        freedom = 1 / inverse
    if named and q.ndim == 2:
        labels = [str(name) for name in named]
    else:
        labels = [str(list(index)) if index else "" for index in np.ndindex(q.shape[1:])]
    return Pooled(
        estimate=q.mean(axis=0),
        within=within,
        between=between,
        standard_error=np.sqrt(total),
        df=freedom,
        missing_information=share + (1 - share) * 2 / (freedom + 3),
        _labels=labels,
    )


def _names(estimates: Any) -> Any:
    """A frame's columns, or the index of the first in a list of pandas series."""
    return row_names(estimates[0]) if _are_indexed(estimates) else names(estimates)


def _are_indexed(values: Any) -> bool:
    return isinstance(values, list | tuple) and len(values) > 0 and all(map(row_names, values))


def _in_order(values: Any, named: tuple | None) -> Any:
    if named and _are_indexed(values):
        return matched([_reindexed(one, named) for one in values], None)
    return matched(values, named)


def _reindexed(one: Data, named: tuple) -> Data:
    own = row_names(one) or ()
    if own == named:
        return one
    positions = {name: i for i, name in enumerate(own)}
    if Counter(own) != Counter(named) or len(positions) < len(own):
        raise ValueError(f"one copy has the entries {list(own)}, and another {named}")
    return take(one, np.array([positions[name] for name in named]))

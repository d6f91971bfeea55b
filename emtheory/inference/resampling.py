"""Uncertainty by fitting again, to data that might have been."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emtheory._base import tables
from emtheory._base.errors import ConvergenceWarning, InformationWarning, Unavailable
from emtheory._base.params import Params
from emtheory._base.progress import counter
from emtheory._base.types import Array, Data, Rng, Seed
from emtheory._data.arrays import take, whole
from emtheory.algorithms import Anderson
from emtheory.derivation.model import Model, require_model
from emtheory.derivation.problem import Problem, repeated_rows
from emtheory.derivation.shortcuts import defines, missing
from emtheory.derivation.symmetry import matched_to
from emtheory.fitting.fit import fit_quietly
from emtheory.fitting.result import Fit
from emtheory.inference._entries import grid, labelled, own_problem, tail
from emtheory.selection import require_comparable

_WHY = {"degenerate": "collapsed", "max_iter": "reached max_iter", "decreased": "went downhill"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Bootstrap(tables.Report):
    """What `bootstrap` returns. It prints as a table, with 95% percentile intervals.

    Attributes
    ----------
    thetas : Params
        Each parameter with a first axis over the refits that succeeded, matched to the fit.
    failed : int
        How many refits failed. They are left out, so if they are many, the spread is too small.
    reasons : dict
        Why they failed, with the count for each reason.

    Examples
    --------
    >>> x = np.repeat([1, 0], [120, 80])
    >>> found = em.bootstrap(em.fit(em.models.NoisyCoin(), x), x, draws=20, rng=0)
    >>> print(found.thetas.heads.shape, found.failed)
    (20,) 0
    """

    thetas: Params
    failed: int
    reasons: Mapping[str, int]
    _title: str
    _theta: Params
    _entries: Sequence[tuple[str, str, tuple]]

    @property
    def standard_errors(self) -> Params:
        """The standard deviation of each entry over the refits, shaped like θ."""
        return Params({name: (v - v[0]).std(axis=0, ddof=1) for name, v in self.thetas.items()})

    def interval(self, level: float = 0.95) -> tuple[Params, Params]:
        """The lower and upper ends of each entry's percentile interval, shaped like θ."""
        lower, upper = (
            Params({name: np.quantile(v, p, axis=0) for name, v in self.thetas.items()})
            for p in (tail(level), 1 - tail(level))
        )
        return lower, upper

    def _parts(self) -> tables.Parts:
        titles = "estimate", "std. error", "95% from", "to"
        values = self._theta, self.standard_errors, *self.interval()
        columns = {t: [v[name][i] for _, name, i in self._entries] for t, v in zip(titles, values)}
        kept = len(next(iter(self.thetas.values())))
        labels = [label for label, _, _ in self._entries]
        return [self._title], grid(labels, columns), [_account(kept, self.reasons)]


def bootstrap(
    result: Fit,
    x: Data,
    *,
    draws: int = 200,
    kind: str = "parametric",
    sample_weight: ArrayLike | None = None,
    progress: bool | None = None,
    rng: Seed = None,
    **options: Any,
) -> Bootstrap:
    """Fit the model again to many replicates of the data, to see how much θ varies.

    Each refit starts from the fit, so it follows that maximum and does not search for others. Its
    components are then matched to the fit's, by the model's ``matched_to``.

    Parameters
    ----------
    result : Fit
    x, sample_weight
        The data that were fitted. Weights must be whole numbers.
    draws : int
        The number of replicates. 200 suit standard errors; use 1,000 or more for intervals.
    kind : "parametric" or "rows"
        Draw replicates by the model's ``simulate``, or draw the units of x with replacement. The
        latter does not assume that the model is right.
    progress : bool, optional
        Whether to show a tqdm bar. By default it appears after two seconds.
    rng : int or numpy.random.Generator, optional
    **options
        For `fit`. The ``algorithm`` is `Anderson` unless you name another.

    Returns
    -------
    Bootstrap

    Warns
    -----
    ConvergenceWarning
        If any refit failed.

    Examples
    --------
    >>> x = np.repeat([1, 0], [120, 80])
    >>> found = em.bootstrap(em.fit(em.models.NoisyCoin(), x), x, rng=0, progress=False)
    >>> print(f"{found.standard_errors.heads:.2f}")
    0.06
    """
    draws, rng, reasons = whole("draws", draws, 2), np.random.default_rng(rng), Counter[str]()
    problem, thetas = own_problem(result, x, sample_weight), []
    with counter("Bootstrap", " refits", progress, draws) as tick:
        for _, theta in zip(range(draws), refits(result, problem, kind, rng, reasons, options)):
            thetas += [] if theta is None else [theta]
            tick()
    report_failures(len(thetas), reasons, 2)
    return Bootstrap(
        thetas=Params({name: [theta[name] for theta in thetas] for name in result.theta}),
        failed=reasons.total(),
        reasons=dict(reasons),
        _title=f"Bootstrap of {result.model!r}, kind={kind!r}",
        _theta=result.theta,
        _entries=list(labelled(result, x, problem.x)),
    )


def refits(
    result: Fit, problem: Problem, kind: str, rng: Rng, reasons: Counter[str], options: dict
) -> Iterator[Params | None]:
    """θ for one replicate after another. One that fails is None, and is counted in `reasons`."""
    model, theta = result.model, Params(dict(result.theta))
    x = repeated_rows(problem.units, "replicates are drawn row by row").x
    if result.reason == "degenerate":
        raise ValueError("the fit collapsed, so there is no estimate whose spread could be found")
    if kind not in ("parametric", "rows"):
        raise ValueError(f"kind must be 'parametric' or 'rows', not {kind!r}")
    if kind == "rows" and len(x) < 2:
        raise ValueError("x is a single unit, so it cannot be resampled; use kind='parametric'")
    if kind == "parametric" and not defines(model, "simulate"):
        raise missing(model, "simulate", "a bootstrap with kind='rows' does without it")
    # EM cannot leave a boundary, and a replicate's maximum may lie off one that the fit is on.
    init = theta
    if defines(model, "start"):
        init = problem.between(Params(model.start(x, rng)), theta, 0.999)
    options = {"algorithm": Anderson(), "keep_path": False, **options}
    while True:
        if kind == "rows":
            new = take(x, rng.integers(len(x), size=len(x)))
        else:
            new = model.simulate(theta, x, rng)[0]
        again = _attempt(model, new, rng, reasons, ("converged", "passes"), init=init, **options)
        yield matched_to(model, again.theta, theta, model.prepare(new)) if again else None


def _attempt(
    model: Model, x: Data, rng: Rng, reasons: Counter[str], good: Sequence[str], **options: Any
) -> Fit | None:
    try:
        result, _ = fit_quietly(model, x, rng=rng, **options)
    except ValueError as error:
        if isinstance(error, Unavailable):
            raise
        reasons[f"refused ({error})"] += 1
        return None
    if result.reason in good:
        return result
    reasons[_WHY.get(result.reason, f"ended by {result.reason}")] += 1
    return None


def _account(kept: int, reasons: Mapping[str, int]) -> str:
    if not reasons:
        return f"All {kept} refits succeeded."
    why = "; ".join(f"{count} {reason}" for reason, count in Counter(reasons).most_common(3))
    failed = sum(reasons.values())
    return f"{failed} of {kept + failed} refits failed, and are left out: {why}."


def report_failures(kept: int, reasons: Counter[str], least: int) -> None:
    if kept < least:
        raise ValueError(f"too few refits succeeded. {_account(kept, reasons)}")
    if reasons:
        warnings.warn(_account(kept, reasons), ConvergenceWarning, stacklevel=3)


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
        notes += [_account(len(self.replicates), self.reasons)] * bool(self.failed)
        notes += [
            "In the alternative, a component rests on very few rows."
        ] * self.alternative.spike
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
    go to every `fit`.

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
    draws, rng, reasons = whole("draws", draws), np.random.default_rng(rng), Counter[str]()
    models = [m.model if isinstance(m, Fit) else m for m in (null, alternative)]
    for model, method in zip([models[0], *models], ["simulate", *["log_likelihood"] * 2]):
        require_model(model)
        if not defines(model, method):
            raise missing(model, method, "a likelihood-ratio test needs it")
    require_comparable(models)
    options = {"keep_path": False, **options}
    like = repeated_rows(Problem.of(models[0], x, sample_weight).units, "data are simulated").x
    small, large = (
        fit_quietly(m, x, sample_weight=sample_weight, rng=rng, **options)[0] for m in models
    )
    _require_nested(small, large)
    # Where the extra component is not needed the top is flat, and a slow run is all but on it.
    good, replicates = ("converged", "max_iter", "passes"), []
    with counter("Bootstrap", " refits", progress, draws) as tick:
        for _ in range(draws):
            new = small.model.simulate(Params(dict(small.theta)), like, rng)[0]
            first = _attempt(small.model, new, rng, reasons, good, **options)
            second = first and _attempt(large.model, new, rng, reasons, good, **options)
            replicates += [_ratio(first, second)] if first and second else []
            tick()
    report_failures(len(replicates), reasons, 1)
    statistic, found = _ratio(small, large), np.array(replicates)
    return RatioTest(
        statistic=statistic,
        p_value=float(1 + np.sum(found >= statistic - 1e-6)) / (1 + len(found)),
        replicates=found,
        null=small,
        alternative=large,
        failed=reasons.total(),
        reasons=dict(reasons),
    )


def _gain(small: Fit, large: Fit) -> float:
    if small.log_likelihood is None or large.log_likelihood is None:
        raise ValueError("a likelihood-ratio test needs ℓ, which cannot be computed at this size")
    return large.log_likelihood - small.log_likelihood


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
        message = (
            "The alternative fits worse than the null, so it may not contain the null, or its fit "
            "missed the top."
        )
        warnings.warn(message, InformationWarning, stacklevel=3)

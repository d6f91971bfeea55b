"""The bootstrap: how much θ varies over data that might have been."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from emtheory._base import tables
from emtheory._base.params import Params
from emtheory._base.progress import counter
from emtheory._base.types import Data, Seed
from emtheory._data.arrays import whole
from emtheory.fitting.result import Fit
from emtheory.inference._entries import grid, labelled, own_problem, tail
from emtheory.inference._gaps import has_gaps
from emtheory.inference._refits import Refits, account

_FEWEST_UNITS = 20  # from n units, a standard error comes out too small by about 1 / 2n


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
        return [self._title], grid(labels, columns), [account(kept, self.reasons)]


def bootstrap(
    result: Fit,
    x: Data,
    *,
    draws: int = 200,
    kind: str | None = None,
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
    kind : "parametric" or "rows", optional
        Draw replicates by the model's ``simulate``, or draw the units of x with replacement. The
        latter assumes neither that the model is right nor how gaps arise, so it is the default if x
        has gaps or unknown labels. Fewer than 20 sequences are too few to draw from. They are
        simulated with their gaps in place, which assumes that gaps do not depend on the values.
    progress : bool, optional
        Whether to show a tqdm bar. By default it appears after two seconds.
    rng : int or numpy.random.Generator, optional
    **options
        For `fit`. The ``algorithm`` is `Anderson` unless you name another. There is no ``init``
        or ``restarts``.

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
    draws = whole("draws", draws, 2)
    refits = Refits(rng, options)
    problem = own_problem(result, x, sample_weight)
    if kind is None:
        enough = result.model.units == "rows" or problem.weights.sum() >= _FEWEST_UNITS
        kind = "rows" if enough and has_gaps(problem.x) else "parametric"
    thetas = []
    with counter("Bootstrap", " refits", progress, draws) as tick:
        for theta in islice(refits.of_replicates(result, problem, kind), draws):
            if theta is not None:
                thetas.append(theta)
            tick()
    refits.report(len(thetas), least=2)
    return Bootstrap(
        thetas=Params({name: [theta[name] for theta in thetas] for name in result.theta}),
        failed=refits.failures.total(),
        reasons=dict(refits.failures),
        _title=f"Bootstrap of {result.model!r}, kind={kind!r}",
        _theta=result.theta,
        _entries=list(labelled(result, x, problem.x)),
    )

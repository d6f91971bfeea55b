"""Fitting again and again, with a count of what went wrong."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from emtheory._base.errors import ConvergenceWarning, Unavailable
from emtheory._base.params import Params
from emtheory._base.types import Data, Seed
from emtheory._data.arrays import take
from emtheory.algorithms import Anderson
from emtheory.derivation.model import Model
from emtheory.derivation.problem import Problem, repeated_rows
from emtheory.derivation.shortcuts import defines, missing
from emtheory.derivation.symmetry import matched_to
from emtheory.fitting.fit import fit_quietly
from emtheory.fitting.result import Fit
from emtheory.inference._gaps import simulated

_OPTIONS = ["algorithm", "tol", "max_iter", "restarts", "init", "keep_path"]
_WHY = {"degenerate": "collapsed", "max_iter": "reached max_iter", "decreased": "went downhill"}


class Refits:
    """Fits that share a generator and `fit`'s options. Those that fail are counted, by reason."""

    def __init__(self, rng: Seed, options: Mapping[str, Any]) -> None:
        unknown = sorted(options.keys() - set(_OPTIONS))
        if unknown:
            raise TypeError(f"there is no option {unknown[0]!r}; the refits take {_OPTIONS}")
        self.rng = np.random.default_rng(rng)
        self.options = {"keep_path": False, **options}
        self.failures = Counter[str]()

    def attempt(self, model: Model, x: Data, good: Sequence[str], **more: Any) -> Fit | None:
        """A fit, if it ends for one of the `good` reasons."""
        try:
            result, _ = fit_quietly(model, x, rng=self.rng, **self.options, **more)
        except ValueError as error:
            if isinstance(error, Unavailable):
                raise
            self.failures[f"refused ({error})"] += 1
            return None
        if result.reason in good:
            return result
        self.failures[_WHY.get(result.reason, f"ended by {result.reason}")] += 1
        return None

    def of_replicates(self, result: Fit, problem: Problem, kind: str) -> Iterator[Params | None]:
        """θ for one replicate of the data after another, or None where the refit fails."""
        model, rng = result.model, self.rng
        for name in "init", "restarts":
            if self.options.pop(name, None) not in (None, 1):
                raise ValueError(f"each refit is one run from the fit, so leave out {name}")
        theta = Params(dict(result.theta))
        x = repeated_rows(problem.units, "replicates are drawn row by row").x
        _require_replicable(result, x, kind)
        # EM cannot leave a boundary, and a replicate's maximum may lie off one that the fit is on.
        init = theta
        if defines(model, "start"):
            init = problem.between(Params(model.start(x, rng)), theta, 0.999)
        self.options.setdefault("algorithm", Anderson())
        while True:
            if kind == "rows":
                new = take(x, rng.integers(len(x), size=len(x)))
            else:
                new = simulated(model, theta, x, rng)
            again = self.attempt(model, new, ("converged", "passes"), init=init)
            yield matched_to(model, again.theta, theta, model.prepare(new)) if again else None

    def report(self, kept: int, least: int) -> None:
        """Warn of any failures, or raise an error if too few fits are left."""
        if kept < least:
            raise ValueError(f"too few refits succeeded. {account(kept, self.failures)}")
        if self.failures:
            warnings.warn(account(kept, self.failures), ConvergenceWarning, stacklevel=3)


def _require_replicable(result: Fit, x: Data, kind: str) -> None:
    if result.reason == "degenerate":
        raise ValueError("the fit collapsed, so there is no estimate whose spread could be found")
    if kind not in ("parametric", "rows"):
        raise ValueError(f"kind must be 'parametric' or 'rows', not {kind!r}")
    if kind == "rows" and len(x) < 2:
        raise ValueError("x is a single unit, so it cannot be resampled; use kind='parametric'")
    if kind == "parametric" and not defines(result.model, "simulate"):
        raise missing(result.model, "simulate", "a bootstrap with kind='rows' does without it")


def account(kept: int, failures: Mapping[str, int]) -> str:
    if not failures:
        return f"All {kept} refits succeeded."
    why = "; ".join(f"{count} {reason}" for reason, count in Counter(failures).most_common(3))
    failed = sum(failures.values())
    return f"{failed} of {kept + failed} refits failed, and are left out: {why}."

"""θ as the rows of a report, and the check that a report is made on a fit's own data."""

from collections.abc import Iterator, Mapping
from numbers import Real as Number
from typing import Any

import numpy as np

from emtheory._base.types import Data
from emtheory._data.frames import headings
from emtheory._numerics.held import unheld
from emtheory.constraints import Real
from emtheory.derivation.axes import axes_for, entry_labels, width
from emtheory.derivation.inputs import as_fitted, checked_inputs
from emtheory.derivation.problem import Problem
from emtheory.fitting.result import Fit


def labelled(result: Fit, x: Data, prepared: Data) -> Iterator[tuple[str, str, tuple]]:
    """The label, name and index of each entry, but for those that a matrix's pattern implies."""
    model = result.model
    columns = result.columns or headings(x) or range(width(prepared, model.units))
    axes = axes_for(model.axes, prepared)
    for name, value in result.theta.items():
        c = unheld(model.constraints.get(name, Real()))
        shown = c.free(value.shape) if hasattr(c, "kind") else np.ones(value.shape, dtype=bool)
        for index in map(tuple, np.argwhere(shown).tolist()):
            labels = entry_labels(axes.get(name, ()), index, columns)
            if labels is not None:
                label = f"{name}[{', '.join(map(str, labels))}]" if labels else name
                yield label, name, index


def own_problem(result: Fit, x: Data, sample_weight: Any) -> Problem:
    """Errors that were computed from other data would look just as plausible."""
    if not isinstance(result, Fit):
        raise TypeError(f"result must be what em.fit returned, not {type(result).__name__}")
    problem = Problem.of(result.model, as_fitted(result.model, result.theta, x), sample_weight)
    checked_inputs(result.model, result.theta, problem.x)
    with np.errstate(all="ignore"):
        found = {"n": (problem.n, result.n)}
        if result.log_likelihood is not None and result.reason != "degenerate":
            found["ℓ"] = problem.log_likelihood(result.theta) or 0, result.log_likelihood
    for name, (now, then) in found.items():
        if not abs(now - then) <= 1e-6 * (abs(then) + result.n):
            raise ValueError(
                f"these are not the data that were fitted: {name} is {now:.10g}, and was "
                f"{then:.10g}. Pass the same x, and the same sample_weight if there was one"
            )
    return problem


def tail(level: float) -> float:
    """The probability beyond each end of an interval."""
    if not (isinstance(level, Number) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    return (1 - level) / 2


def grid(labels: list[str], columns: Mapping[str, Any]) -> list[list[str]]:
    """A table of estimates. Each row has the digits that its standard error makes worthwhile."""
    rows = [["", *columns]]
    for label, estimate, error, *rest in zip(labels, *columns.values()):
        if error == 0 or not np.isfinite(error):
            rows.append([label, f"{estimate:.6g}", "fixed" if error == 0 else "—", "", ""])
            continue
        last = int(np.floor(np.log10(error))) - 1
        digits = max(int(np.floor(np.log10(abs(estimate) + error))) - last, 1)
        form = f".{max(-last, 0)}f" if -7 < last < 5 else f".{min(digits, 15)}e"
        rows.append([label, *(format(value, form) for value in (estimate, error, *rest))])
    return rows

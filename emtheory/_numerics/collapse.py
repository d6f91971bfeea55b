"""The ways in which a normal likelihood has no maximum."""

from collections.abc import Sequence

import numpy as np

from emtheory._base.scaling import correlations, independence
from emtheory._base.types import Array
from emtheory._data.arrays import LARGEST, column

FLAT = 1e-12  # a share of the variance below which a direction counts as having none
_NARROW = 1e-8  # in standard deviations, beside the spread of the data
RESOLUTION = 16 * np.finfo(float).eps


def among(means: Array, spreads: Array, x: Array) -> dict[int, str]:
    """Which of these normal distributions have lost a dimension, and how.

    `spreads` holds their covariances, or only the diagonals. Spread is judged against float64's
    resolution at the mean, and then against the rounding errors in x. Judged against the spread of
    x alone, one far outlier would make every healthy component look collapsed.
    """
    variances = spreads.diagonal(axis1=1, axis2=2) if spreads.ndim == 3 else spreads
    # One comparison, which implies the two below, clears most steps.
    wide = variances.min() > 5 * _NARROW**2 * (variances + means**2).max() + 1e-300
    if wide and (spreads.ndim == 2 or not _flat(spreads)):
        return {}
    gone = ~(variances > (RESOLUTION * means) ** 2 + 1e-300)
    # Only a component far narrower than the others, or their distances, can be on rounding errors.
    narrow = variances < _NARROW**2 * (variances + (means - means[0]) ** 2).max(axis=0)
    for k, j in np.argwhere(narrow & ~gone):
        gone[k, j] = on_ties(x[:, j], x[:, j] - means[k, j], variances[k, j])
    found = {k: _onto(means[k], gone[k]) for k in np.flatnonzero(gone.any(axis=1)).tolist()}
    if spreads.ndim == 3:
        rest = np.flatnonzero(~gone.any(axis=1))
        for k in rest[independence(spreads[rest]) < FLAT].tolist():
            j = _first_dependent(spreads[k])
            found[k] = (
                f"has collapsed onto a line or plane, on which earlier columns determine column {j}"
            )
    return dict(sorted(found.items()))


def on_ties(values: Array, residuals: Array, variance: float) -> bool:
    """Whether a narrow component holds a few values that differ only by earlier rounding errors."""
    stride = 1 + len(values) // 5000
    values, near = values[::stride], abs(residuals[::stride]) < 6 * np.sqrt(variance)
    low, high = np.nanquantile(values, [0.05, 0.95]) if near.any() else (0, 0)
    few = len(np.unique(values[near])) <= min(8, near.sum() - (stride > 1))
    return bool(few and variance < (_NARROW * (high - low)) ** 2)


def _onto(mean: Array, gone: Array) -> str:
    if gone.all():
        return f"has collapsed onto the single point {np.array2string(mean, precision=6)}"
    return f"has collapsed onto the single value {mean[gone][0]:.6g} in column {gone.argmax()}"


def _flat(covariance: Array) -> bool:
    if covariance.shape[-1] == 1:
        return False
    correlation = correlations(covariance)
    if abs(correlation).sum(axis=-1).max() < 2 - FLAT:  # Gershgorin's bound, which is quicker
        return False
    return bool(np.linalg.eigvalsh(correlation).min() < FLAT)


def _first_dependent(covariance: Array) -> int:
    return next(j for j in range(len(covariance)) if _flat(covariance[: j + 1, : j + 1]))


def principal_axes(x: Array) -> tuple[Array, Array]:
    """The variances of x along its principal axes, largest first, and the axes as columns."""
    if len(x) >= x.shape[1]:
        values, axes = np.linalg.eigh(covariance_of(x))
        return values[::-1], axes[:, ::-1]
    _, sizes, axes = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)  # no d × d matrix
    return np.pad(sizes**2 / len(x), (0, x.shape[1] - len(x))), axes.T


def covariance_of(x: Array) -> Array:
    """The covariance of the rows, with divisor n."""
    return np.atleast_2d(np.cov(x - x[0], rowvar=False, bias=True))


def _some_then_all(x: Array, among: Array | None) -> list[Array]:
    """A fault of all the rows is a fault of any few, so a few can usually rule it out."""
    x = x if among is None else x[:, among]
    return [x[:: 1 + len(x) // (50 * x.shape[1])], x]


def refuse_constant(
    x: Array, names: Sequence | None, *, every: bool = False, among: Array | None = None
) -> None:
    """Refuse a column with no spread or, with `every`, only data in which no column has any."""
    for rows in _some_then_all(x, among):
        spread = np.fmax.reduce(rows) - np.fmin.reduce(rows)
        flat = ~(spread >= 1 / LARGEST + RESOLUTION / 2 * np.nan_to_num(abs(np.fmax.reduce(rows))))
        if not (flat.all() if every else flat.any()):
            return
    j = int(flat.argmax())
    name = column(names, j if among is None else among[j])
    if spread[j] >= 1 / LARGEST:
        raise ValueError(
            f"{name} of x is constant to within float64's precision; leave it out, or centre it "
            "before its digits are lost"
        )
    if spread[j] > 0:
        raise ValueError(f"the variance of {name} of x is out of range; rescale it")
    raise ValueError(f"{name} of x is constant, so the likelihood has no maximum; leave it out")


def refuse_collinear(x: Array, names: Sequence | None, *, among: Array | None = None) -> None:
    """Refuse data that lie in a plane, naming the first column that adds no dimension."""
    for rows in _some_then_all(x, among):
        n, d = rows.shape
        if n <= d:
            raise ValueError(
                f"x has {n} rows and {d} columns; with no more rows than columns, the likelihood "
                "has no maximum"
            )
        # Each row is scaled to length 1, or one far outlier would make the rest look like a line.
        u = rows - np.median(rows, axis=0)
        typical, largest = np.median(abs(u), axis=0), abs(u).max(axis=0) + 1e-300
        u = np.column_stack(
            [np.ones(n), u / np.where(typical > 1e-100 * largest, typical, largest)]
        )
        u /= abs(u).max(axis=1, keepdims=True)
        gram = u.T @ u
        if gram.diagonal().all() and not _flat(gram):
            return
    j = _first_dependent(gram + 1e-300 * np.eye(d + 1)) - 1
    raise ValueError(
        f"{column(names, j if among is None else among[j])} of x is a linear combination of the "
        "columns before it (they are collinear), so the likelihood has no maximum; leave it out"
    )


def refuse_for_mixture(x: Array, K: int, names: Sequence, kind: str) -> None:
    refuse_constant(x, names, every=kind == "spherical")
    if np.isnan(x.min()):
        return
    if kind in ("full", "tied"):
        refuse_collinear(x, names)
    # The first rows nearly always settle it, and sorting all of them is slow.
    if len(np.unique(x[: 10 * K], axis=0)) >= K:
        return
    n = len(np.unique(x, axis=0))
    if n < K:
        raise ValueError(f"x has only {n} distinct rows, too few for {K} components")

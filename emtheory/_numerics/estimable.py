"""Tables for which a linear mixed model has no maximum, or no single one."""

from collections.abc import Hashable

import numpy as np

from emtheory._numerics.effects import Design, Regressions

_EPS = float(np.finfo(float).eps)
_FURTHEST = 1e5  # how many times its own range a random covariate may lie from 0


def refuse_inestimable(data: Regressions, response: Hashable) -> None:
    x, q = data.x, len(data.Z.scaling)
    if len(x) == 1:
        raise ValueError(
            f"column {x.group!r} has only one group, so nothing shows how much groups vary"
        )
    # Lines of their own would fit such groups exactly. Only their differing designs show the noise.
    few = x.sizes.max() <= q
    if x.sizes.max() == 1 or (few and _noise_is_an_effect(data)):
        rows = (
            "only one row"
            if x.sizes.max() == 1
            else f"no more rows than its {q} random effects, and the same covariates"
        )
        raise ValueError(
            f"every group of column {x.group!r} has {rows}, so the random effects cannot be told "
            "from the noise"
        )
    for name, levels in x.levels.items():
        if len(levels) == 1:
            raise ValueError(f"column {name!r} has only the one level {levels[0]!r}; leave it out")
    _refuse_redundant(data.X, "fixed")
    _refuse_redundant(data.Z, "random")
    for name, centre, size in zip(data.Z.columns, *_centres_and_sizes(data.Z)):
        if abs(centre) > _FURTHEST * size:
            raise ValueError(
                f"column {name!r} varies by {size:.2g} at a size of {abs(centre):.2g}. The random "
                "intercept is a group's height where that column is 0, so its correlation with the "
                "slope is too near ±1 for float64's precision. Subtract the column's mean"
            )
    _refuse_unidentified(data)
    if np.ptp(data.y) <= 4 * _EPS * abs(data.y).max():
        raise ValueError(f"the response, column {response!r}, is constant")
    left = data.y - data.y[0]
    left = (
        left - data.X.standard @ np.linalg.lstsq(data.X.standard, left)[0] if few else data.within
    )
    if abs(left).max() <= 1e-10 * np.ptp(data.y) + 4 * _EPS * abs(data.y).max():
        raise ValueError(
            f"the covariates and the random effects fit column {response!r} exactly, so no noise "
            "is left and the likelihood has no maximum. Is it constant within each group?"
        )


def _noise_is_an_effect(data: Regressions) -> bool:
    """Is there one matrix D with Z D Zᵀ = I in every group? It is found by least squares."""
    q, n = len(data.Z.scaling), len(data.y)
    squares = np.einsum("gij,gkl->ikjl", data.gram, data.gram).reshape(q * q, q * q)
    products = data.gram.sum(axis=0).ravel()
    return bool(products @ np.linalg.lstsq(squares, products)[0] > n * (1 - 1e-9))


def _centres_and_sizes(design: Design) -> tuple:
    return design.scaling[0, 1:], design.scaling.diagonal()[1:]


def _refuse_redundant(design: Design, role: str) -> None:
    for name, column in zip(design.columns, design.matrix.T[1:]):
        if np.ptp(column) <= 4 * _EPS * abs(column).max():
            raise ValueError(
                f"column {name!r} is constant, and there is an intercept already; leave it out of "
                f"`{role}`"
            )
    unit = design.standard / np.linalg.norm(design.standard, axis=0)
    values, vectors = np.linalg.eigh(unit.T @ unit)
    if values[0] < 1e-12:
        related = [name for name, v in zip(design.columns, vectors[1:, 0]) if abs(v) > 1e-5]
        raise ValueError(f"the columns {related} are collinear; leave one of them out of `{role}`")


def _refuse_unidentified(data: Regressions) -> None:
    """Is there a change in the covariance D that leaves Z D Zᵀ as it was, in every group?"""
    q = len(data.Z.scaling)
    white = np.linalg.inv(np.linalg.cholesky(data.gram.sum(axis=0)))
    gram = white @ data.gram @ white.T
    ways = np.eye(q * q).reshape(q, q, q, q)[np.tril_indices(q)]
    ways = ways + ways.mT
    squares = np.einsum("aik,ijkl,bjl->ab", ways, np.tensordot(gram, gram, (0, 0)), ways)
    values = np.linalg.eigvalsh(squares)
    if values[0] < 1e-13 * values[-1]:
        Z, x = data.Z.standard[:, 1:], data.x
        steady = (x.repeat(Z[x.starts]) == Z).all(axis=0)
        blamed = [name for name, same in zip(data.Z.columns, steady) if same or not steady.any()]
        raise ValueError(
            f"the covariance of the random effects is not identified, since {blamed} vary too "
            f"little within the groups of column {x.group!r}; leave them out of `random`"
        )

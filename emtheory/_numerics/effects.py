"""The linear algebra of random effects, for all groups at once.

The effects are written as root @ u with u ~ N(0, I), so their covariance is never inverted, and
the designs are standardised, so offsets and units cost no digits.
"""

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from emtheory._base.scaling import deviations, independence, padded, solve_singular
from emtheory._base.types import Array
from emtheory._data.groups import Groups
from emtheory._numerics.holding import covariances_holding
from emtheory._numerics.logs import LOG_2PI

# A covariance must stay positive definite, so PX-EM stops at this multiple of the noise's sd.
_LEAST = 1e-6


class Design:
    """A column of ones and some covariates. The matrix is ``standard @ scaling``."""

    def __init__(self, x: Groups, columns: tuple[Hashable, ...]) -> None:
        self.columns = x.terms(columns)
        covariates = [each for name in columns for each in x.covariates(name)]
        self.matrix = np.column_stack([np.ones(len(x.rows)), *covariates])
        centre = self.matrix[0] + (self.matrix - self.matrix[0]).mean(axis=0)
        centre[0] = 0
        sizes = abs(self.matrix - centre).max(axis=0)
        sizes[sizes == 0] = 1
        self.standard, self.scaling = (self.matrix - centre) / sizes, np.diag(sizes)
        self.scaling[0] += centre


class Regressions:
    """Each group's response y, its fixed design X and its random design Z."""

    def __init__(self, x: Groups, response: Hashable, fixed: tuple, random: tuple) -> None:
        # The copy has no memo, which would refer back to this object and keep both alive.
        self.x, self.y = x.with_column(response, x.read[response]), x.read[response]
        self.X, self.Z = Design(x, fixed), Design(x, random)
        self.gram = x.products(self.Z.standard, self.Z.standard)
        values, axes = np.linalg.eigh(self.gram)
        self.gram_root = np.sqrt(values * (values > 1e-15 * values[:, -1:]))[..., None] * axes.mT

    def residuals(self, coefficients: Array) -> Array:
        """y − X β, with the large terms cancelled once and not in every row."""
        level, *slopes = self.X.scaling @ coefficients
        return (self.y - level) - self.X.standard[:, 1:] @ np.array(slopes)

    def shifts(self, effects: Array) -> Array:
        """Z z for each row."""
        return (self.Z.standard * self.x.repeat(effects @ self.Z.scaling.T)).sum(axis=1)

    def uncertainty(self, roots: Array) -> Array:
        """The variance of Z z, summed over each group's rows, if z has covariance root rootᵀ."""
        roots = self.Z.scaling @ roots
        return (self.gram @ roots * roots).sum(axis=(1, 2))

    @cached_property
    def within(self) -> Array:
        """What is left of y after a common X β, and a free line Z z for each group."""
        left = np.column_stack([self.X.standard, self.y - self.y[0]])
        inverse = np.linalg.pinv(self.gram, 1e-13, hermitian=True)
        for _ in range(2):  # the second pass removes the rounding error of the first
            lines = self.x.repeat(inverse @ self.x.products(self.Z.standard, left))
            left = left - np.einsum("rj,rjc->rc", self.Z.standard, lines)
        axes, lengths, _ = np.linalg.svd(left[:, :-1], full_matrices=False)
        axes = axes[:, lengths > 1e-9]
        return left[:, -1] - axes @ (left[:, -1] @ axes)


class Conditioned:
    """The groups at given variances. Each u has the posterior covariance spread spreadᵀ."""

    def __init__(self, data: Regressions, root: Array, noise: float) -> None:
        self.data, self.root = data, root
        self.sd = np.sqrt(noise)
        scaled = data.Z.scaling @ root / self.sd
        self.W = data.Z.standard @ scaled
        # The precision is I + WᵀW, but forming it would lose the I beside large effects.
        prior = np.broadcast_to(np.eye(len(root)), data.gram.shape)
        stacked = np.concatenate([data.gram_root @ scaled, prior], axis=1)
        # Factorised from the far corner, so that `spread` is lower triangular, as `root` is.
        lower = np.flip(np.linalg.qr(stacked[..., ::-1], mode="r"), axis=(1, 2))
        self.spread = np.linalg.inv(lower * np.sign(lower.diagonal(axis1=1, axis2=2))[..., None])

    def split(self, columns: Array) -> tuple[Array, Array]:
        """Take each column as y − X β. Returns E[u], and the noise that is left, over its sd."""
        x, columns = self.data.x, columns / self.sd
        u = self.spread @ (self.spread.mT @ x.products(self.W, columns))
        return u, columns - np.einsum("rj,rjc->rc", self.W, x.repeat(u))

    def log_likelihood(self, coefficients: Array) -> Array:
        x = self.data.x
        u, left = self.split(self.data.residuals(coefficients)[:, None])
        # Two sums of squares. The usual difference of them cancels when the effects are large.
        distance = x.sum(left[:, 0] ** 2) + (u**2).sum(axis=(1, 2))
        shrunk = np.log(self.spread.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return shrunk - x.sizes * (LOG_2PI / 2 + np.log(self.sd)) - distance / 2

    def best_coefficients(self, coefficients: Array, free: Array, weights: Array) -> Array:
        """Generalised least squares, which maximises ℓ itself over the free coefficients."""
        data, X = self.data, self.data.X
        design = (X.standard if free[0] else X.matrix)[:, free]
        u, left = self.split(np.column_stack([design * self.sd, data.residuals(coefficients)]))
        both = (left.T * data.x.repeat(weights)) @ left + np.tensordot(weights, u.mT @ u, 1)
        change = np.zeros(len(free))
        change[free] = solve_singular(both[:-1, :-1], both[:-1, -1]) * self.sd
        if not free[0]:
            return coefficients + change
        new = coefficients + change / X.scaling.diagonal()
        # The intercept comes last, so that it makes up for the rounding of the slopes.
        new[0] -= X.scaling[0, 1:] @ (new - coefficients)[1:]
        return new

    def expanded_step(
        self, coefficients: Array, weights: Array, held: Array
    ) -> tuple[Array, float]:
        """The covariance and the noise variance after a step of PX-EM, with β left as it is.

        The expanded model has Z A z for Z z. With held entries A is diagonal, and rescales only
        those effects whose held entries are all 0.
        """
        data, q = self.data, len(self.root)
        x, scaling = data.x, data.Z.scaling
        residuals = data.residuals(coefficients)
        u, _ = self.split(residuals[:, None])
        second = (u @ u.mT + self.spread @ self.spread.mT) * weights[:, None, None]
        # The ways in which the map from u to standardised effects may change.
        whole = np.isnan(held).all()
        if whole:
            ways = np.eye(q * q).reshape(-1, q, q)
        else:
            movable = np.count_nonzero(np.nan_to_num(held), axis=1) == 0
            ways = (movable[:, None] * scaling.T)[:, :, None] * self.root[:, None, :]
        pulls = x.products(data.Z.standard, residuals[:, None]) @ u.mT
        bends = np.tensordot(data.gram, second, (0, 0))
        slope = np.tensordot(weights, pulls, 1) - np.einsum(
            "ijkl,jl->ik", bends, scaling @ self.root
        )
        amounts = solve_singular(
            np.einsum("aik,ijkl,bjl->ab", ways, bends, ways), np.tensordot(ways, slope)
        )
        root = self.root + np.linalg.solve(scaling, np.tensordot(amounts, ways, 1))
        squares = x.sum((residuals - data.shifts(u[..., 0] @ root.T)) ** 2)
        noise = weights @ (squares + data.uncertainty(root @ self.spread)) / (weights @ x.sizes)

        second = second.sum(axis=0) / weights.sum()
        least = _LEAST * self.sd
        if whole:
            axes, lengths, _ = np.linalg.svd(scaling @ root @ np.linalg.cholesky(second))
            root = np.linalg.solve(scaling, axes * lengths.clip(least))
            return definite(root @ root.T), noise
        old = self.root @ self.root.T
        D = covariances_holding(self.root @ second @ self.root.T, 1, old, held)
        floors = least / deviations(padded(D)) / abs(scaling).max(axis=0)
        factors = np.where(
            movable, np.copysign(np.maximum(abs(1 + amounts), floors), 1 + amounts), 1
        )
        return D * np.outer(factors, factors), noise


def definite(D: Array) -> Array:
    """D, moved off a correlation of ±1 by as little as float64 allows."""
    return D + np.maximum(1e-14 - independence(D), 0) * np.diag(D.diagonal())

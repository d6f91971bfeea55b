"""Linear-Gaussian models: a few continuous latents behind many measurements."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, ClassVar

import numpy as np

from emtheory._base.errors import InformationWarning
from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Rng, Theta
from emtheory._data.arrays import as_matrix, column, require, whole
from emtheory._numerics import collapse
from emtheory._numerics.logs import LOG_2PI
from emtheory._numerics.regression import (
    column_moments,
    each_column,
    expected_moments,
    lean_moments,
    line_slopes,
    regress,
    regress_holding,
)
from emtheory._numerics.rotation import varimax
from emtheory.constraints import Positive, Real
from emtheory.derivation.axes import Axes
from emtheory.derivation.inputs import checked_inputs, checks_inputs
from emtheory.derivation.model import E_STEP, ExponentialFamily
from emtheory.derivation.shortcuts import replaces
from emtheory.distributions import Distribution, MultivariateNormal
from emtheory.models.composed import flag
from emtheory.statistics import Moments, Statistics, total

# The M-step finds the noise as a difference of variances. Below this share, rounding spoils it.
_VANISHED = 1e-10


@checks_inputs
@dataclass(frozen=True, repr=False)
class LinearGaussian(ExponentialFamily):
    """z ~ N(0, I), and x | z ~ N(mean + loadings @ z, a diagonal noise covariance).

    Given z the columns are independent, so a gap just drops out of the joint, and is no latent.
    """

    L: int
    missing: bool = field(default=False, kw_only=True)

    _noise_name: ClassVar[str]
    measure = "density"

    def __post_init__(self) -> None:
        object.__setattr__(self, "L", whole("L", self.L))
        object.__setattr__(self, "missing", flag("missing", self.missing))

    @property
    def axes(self) -> Axes:
        noise = ("column",) if self._noise_name == "noise_variances" else ()
        return {"mean": ("column",), "loadings": ("column", self.L), self._noise_name: noise}

    def _pool(self, variances: Array, counts: Array) -> Array | float:
        """The noise parameter that maximises Q, from each column's residual variance and rows."""
        return variances

    def _noise(self, theta: Theta) -> Array:
        return np.broadcast_to(theta[self._noise_name], len(theta["mean"]))

    def prepare(self, x: Data) -> Array:
        table = as_matrix(x, missing=True)
        if self.missing:
            return table
        why = "to integrate missing values out, pass missing=True"
        return require(x, table, lambda rows: [(np.isnan(rows), why)])

    def count_observations(self, x: Array) -> Array:
        return np.where(np.isnan(x).all(axis=1), 0.0, 1.0)

    def _start_from(self, x: Array, noise: Array | float) -> Params:
        """The loadings that are best for this noise: leading eigenvectors, in the noise's units."""
        sd = np.sqrt(np.broadcast_to(noise, x.shape[1]))
        values, vectors = collapse.principal_axes((x - x[0]) / sd)
        lengths = np.sqrt(np.maximum(values[: self.L] - 1, 1e-4))
        loadings = sd[:, None] * vectors[:, : self.L] * lengths
        return Params({"mean": x.mean(axis=0), "loadings": loadings, self._noise_name: noise})

    def log_joint(self, theta: Params, x: Data, z: Array) -> Array:
        noise, residual = self._noise(theta), x - theta.mean - z @ theta.loadings.T
        log_prior = -(LOG_2PI + z**2).sum(axis=1) / 2
        terms = LOG_2PI + np.log(noise) + residual**2 / noise
        return log_prior - terms.sum(axis=1, where=~np.isnan(x)) / 2

    @replaces("log_joint")
    def expected_log_joint(self, theta: Params, x: Data, q: Distribution) -> Array:
        if not isinstance(q, MultivariateNormal):
            return super().expected_log_joint(theta, x, q)
        W, precisions = theta.loadings, ~np.isnan(x) / self._noise(theta)
        spread = ((W @ q.covariance * W).sum(axis=-1) * precisions).sum(axis=1)
        return self.log_joint(theta, x, q.mean) - (spread + np.linalg.trace(q.covariance)) / 2

    def _given_seen(self, theta: Params, x: Array) -> tuple[Array, Array, Array]:
        """ℓ, E z and Cov z for each row, with zeros in place of the loadings of its gaps."""
        seen, sd = ~np.isnan(x), np.sqrt(self._noise(theta))
        white = np.where(seen, x - theta.mean, 0) / sd
        W = seen[:, :, None] * (theta.loadings / sd[:, None])
        prior = np.broadcast_to(np.eye(self.L), (len(x), self.L, self.L))
        basis, R = np.linalg.qr(np.concatenate([W, prior], axis=1))  # as in `posterior`
        top, root = basis[:, : -self.L], basis[:, -self.L :]
        mean = (white[:, None] @ top @ root.mT)[:, 0]
        distance = ((white - (W @ mean[..., None])[..., 0]) ** 2).sum(axis=1) + (mean**2).sum(
            axis=1
        )
        log_det = seen @ (LOG_2PI + 2 * np.log(sd)) + 2 * np.log(abs(np.linalg.diagonal(R))).sum(
            axis=1
        )
        return -(log_det + distance) / 2, mean, root @ root.mT

    def log_likelihood(self, theta: Params, x: Data) -> Array:
        if self.missing:
            return self._given_seen(theta, x)[0]
        # Forming W Wᵀ + noise would round a small noise away. In the noise's units, the variance
        # is 1 + length² along each axis of W, and 1 in every other direction.
        sd = np.sqrt(self._noise(theta))
        axes, lengths, _ = np.linalg.svd(theta.loadings / sd[:, None], full_matrices=False)
        white = (x - theta.mean) / sd
        along = white @ axes
        distance = ((white - along @ axes.T) ** 2).sum(axis=1) + along**2 @ (1 / (1 + lengths**2))
        log_det = 2 * np.log(sd).sum() + np.log1p(lengths**2).sum()
        return -(len(sd) * LOG_2PI + log_det + distance) / 2

    def posterior(self, theta: Params, x: Data) -> MultivariateNormal:
        if self.missing:
            return MultivariateNormal(*self._given_seen(theta, x)[1:])
        # The covariance is (I + Wᵀ W / noise)⁻¹, found by QR so that W is never squared.
        sd = np.sqrt(self._noise(theta))
        basis, _ = np.linalg.qr(np.vstack([theta.loadings / sd[:, None], np.eye(self.L)]))
        top, root = basis[: -self.L], basis[-self.L :]
        return MultivariateNormal((x - theta.mean) / sd @ top @ root.T, root @ root.T)

    def latent_prior(self, theta: Params, x: Data) -> MultivariateNormal:
        return MultivariateNormal(np.zeros((len(x), self.L)), np.eye(self.L))

    def statistics(self, x: Data, z: Array) -> Mapping[str, Any]:
        if self.missing:
            return column_moments(x, z, np.zeros((self.L, self.L)))
        return {"zx": Moments(np.hstack([z, x]))}

    @replaces("statistics")
    def expected_statistics(self, x: Data, q: Distribution, weights: Array) -> Mapping[str, Any]:
        if isinstance(q, MultivariateNormal) and self.missing:
            return total(column_moments(x, q.mean, q.covariance), weights)
        if isinstance(q, MultivariateNormal) and q.covariance.ndim == 2:
            return expected_moments(x, q.mean, q.covariance, weights)
        return super().expected_statistics(x, q, weights)

    @replaces(*E_STEP, "maximize", "maximize_free")
    def e_step(self, theta: Params, x: Data, weights: Array) -> tuple[float, Mapping[str, Any]]:
        if self.missing:
            each, mean, covariance = self._given_seen(theta, x)
            return float(weights @ each), total(column_moments(x, mean, covariance), weights)
        ell, q = float(weights @ self.log_likelihood(theta, x)), self.posterior(theta, x)
        return ell, lean_moments(x, q.mean, q.covariance, weights)

    def maximize(self, theta: Theta, s: Statistics) -> Params:
        return self._regressed(theta, s["zx"], lambda zx, j: regress(zx, self.L))

    @replaces("maximize")
    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        mean, W = held["mean"], held["loadings"]
        return self._regressed(theta, s["zx"], lambda zx, j: regress_holding(zx, mean[j], W[j]))

    def _regressed(self, theta: Theta, zx: Moments, line: Callable) -> Params:
        """θ from a regression of each column on z. A column that a minibatch lacks stays put."""
        old = theta["mean"], theta["loadings"], self._noise(theta)
        mean, W, variances = (np.array(value, dtype=float) for value in old)
        for j, moments in each_column(zx):
            mean[j], W[j], variances[j] = line(moments, j)
        noise = self._pool(variances, np.broadcast_to(zx.weight, len(mean)))
        return Params({"mean": mean, "loadings": W, self._noise_name: noise})

    @replaces("log_joint", "statistics", "expected_statistics")
    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        at = theta.mean, theta.loadings, self._noise(theta)
        mean, W, noise = (np.zeros(value.shape) for value in at)
        for j, zx in each_column(s["zx"]):
            mean[j], W[j], noise[j] = line_slopes(zx, *(value[j] for value in at))
        pooled = noise if theta[self._noise_name].ndim else noise.sum()
        return {"mean": mean, "loadings": W, self._noise_name: pooled}

    def simulate(self, theta: Params, x: Data, rng: Rng) -> tuple[Array, Array]:
        z = rng.standard_normal((len(x), self.L))
        return np.where(np.isnan(x), np.nan, self._rows_given(theta, z, rng)), z

    def fill(self, theta: Params, x: Data, rng: Rng) -> Array:
        z = self.posterior(theta, x).sample(rng)
        return np.where(np.isnan(x), self._rows_given(theta, z, rng), x)

    def _rows_given(self, theta: Params, z: Array, rng: Rng) -> Array:
        return rng.normal(theta.mean + z @ theta.loadings.T, np.sqrt(self._noise(theta)))

    def degenerate(self, theta: Theta, x: Data) -> str | None:
        explained = np.square(theta["loadings"]).sum(axis=1)
        left = self._noise(theta) > _VANISHED * explained
        if left.all():
            return None
        return f"the noise variance has vanished beside the variance of column {left.argmin()}"

    def refuse_unfittable(self, x: Array, columns: Sequence | None) -> None:
        n, d = x.shape
        L = self.L
        if d <= L or n <= L + 1:
            raise ValueError(
                f"{self!r} needs more than {L} columns and {L + 1} rows, or no noise is left to "
                f"estimate; x has {d} columns and {n} rows"
            )
        seen = ~np.isnan(x)
        if seen.all():
            return
        counts = seen.sum(axis=0)
        if counts.min() <= L + 1:
            raise ValueError(
                f"{column(columns, int(counts.argmin()))} of x is present in {counts.min()} of the "
                f"rows, and {self!r} needs more than {L + 1} to tell its loadings from noise; "
                "leave it out"
            )
        # Two columns need no row in common if each shares rows with enough of the same others.
        together = seen.T @ seen
        links = together.astype(float) @ together
        unlinked = np.argwhere(~together & (links < L))
        if len(unlinked):
            j, k = unlinked[0].tolist()
            warnings.warn(
                f"{column(columns, j)} and {column(columns, k)} of x are never present in the same "
                "row, and too few other columns link them, so their covariance may not be "
                "identified: it, and the imputations, may depend on the start.",
                InformationWarning,
                stacklevel=7,
            )

    def flat_directions(self, theta: Params) -> Sequence[Theta]:
        """The rotations of z, one for each pair of factors."""
        turns = (np.outer(a, b) - np.outer(b, a) for a, b in combinations(np.eye(self.L), 2))
        return [{"loadings": theta.loadings @ turn} for turn in turns]

    def relabelling(self, theta: Params) -> Callable[[Params], Params]:
        whitened = theta.loadings / np.sqrt(self._noise(theta))[:, None]
        axes, _, rotation = np.linalg.svd(whitened, full_matrices=False)
        signs = np.sign(axes[abs(axes).argmax(axis=0), np.arange(self.L)])
        return lambda t: t.replace(loadings=t.loadings @ rotation.T * signs)

    def matched_to(self, theta: Params, reference: Params, x: Data) -> Theta:
        """The rotation that takes the loadings nearest to the reference's (Procrustes)."""
        sd = self._sd(reference)
        left, _, right = np.linalg.svd((theta.loadings / sd).T @ (reference.loadings / sd))
        return theta.replace(loadings=theta.loadings @ left @ right)

    def rotate(self, theta: Theta, method: str = "varimax") -> Params:
        """The same distribution of x, with factors that are easier to read.

        Varimax, with Kaiser's normalisation, makes each column of x load on few factors. They are
        sorted by the variance that they explain, and signed so that their loadings have a positive
        sum. Both are judged with x standardised, as R's ``factanal`` does, so units do not matter.
        """
        if method != "varimax":
            raise ValueError(f"method must be 'varimax', not {method!r}")
        theta = Params(theta)
        theta, _ = checked_inputs(self, theta, np.zeros((1, len(theta.mean))))
        sd = self._sd(theta)
        W = varimax(self.relabelling(theta)(theta).loadings / sd)
        W = W[:, np.argsort(-(W**2).sum(axis=0), kind="stable")]
        return theta.replace(loadings=sd * W * np.where(W.sum(axis=0) < 0, -1, 1))

    def _sd(self, theta: Params) -> Array:
        return np.sqrt(self._noise(theta) + (theta.loadings**2).sum(axis=1))[:, None]


def _roughly_filled(x: Array, rng: Rng) -> Array:
    """For a start: each gap drawn from its own column's mean and variance."""
    gaps = np.isnan(x)
    if not gaps.any():
        return x
    return np.where(gaps, rng.normal(np.nanmean(x, axis=0), np.nanstd(x, axis=0), x.shape), x)


@checks_inputs
@dataclass(frozen=True, repr=False)
class ProbabilisticPCA(LinearGaussian):
    """z ~ N(0, I) in L dimensions, and x | z ~ N(mean + loadings @ z, noise_variance · I).

    θ is ``mean`` (d,), ``loadings`` (d, L) and the scalar ``noise_variance``. ``x`` is (n, d) and
    z is (n, L). The likelihood does not change when z is rotated, so `fit` returns orthogonal
    loadings, longest first, each with its largest entry positive.

    The maximum has a closed form, and `start` returns it. To watch EM find it, give ``init``.
    With ``missing=True``, x may have gaps, as for `FactorAnalysis`. There is then no closed form.

    Examples
    --------
    >>> result = em.fit(em.models.ProbabilisticPCA(2), em.datasets.iris())
    >>> print(f"{result.theta.noise_variance:.4f}")
    0.0507
    """

    constraints = {"mean": Real(), "loadings": Real(), "noise_variance": Positive(allow_zero=False)}
    _noise_name = "noise_variance"

    def _pool(self, variances: Array, counts: Array) -> Array | float:
        return variances @ counts / counts.sum()

    def start(self, x: Data, rng: Rng) -> Params:
        x = _roughly_filled(x, rng)
        return self._start_from(x, collapse.principal_axes(x)[0][self.L :].mean())

    def refuse_unfittable(self, x: Array, columns: Sequence | None) -> None:
        super().refuse_unfittable(x, columns)
        collapse.refuse_constant(x, columns, every=True)
        if np.isnan(x).any():  # then only the fit can show that the noise vanishes
            return
        values = collapse.principal_axes(x)[0]
        if values[self.L :].mean() <= _VANISHED * values[0]:
            raise ValueError(
                f"x has next to no variance outside {self.L} directions, so the likelihood has no "
                "maximum: its columns are collinear or constant, or in wildly different units"
            )


@checks_inputs
@dataclass(frozen=True, repr=False)
class FactorAnalysis(LinearGaussian):
    """z ~ N(0, I) in L dimensions, and x | z ~ N(mean + loadings @ z, diag(noise_variances)).

    θ is ``mean`` (d,), ``loadings`` (d, L) and ``noise_variances`` (d,). ``x`` is (n, d) and z is
    (n, L); the posterior's ``mean`` holds the factor scores. The likelihood does not change when z
    is rotated, so `fit` returns the loadings that are orthogonal in units of the noise, strongest
    first. If the maximum has a noise variance of 0 (a Heywood case), EM nears it very slowly, and
    `SQUAREM` less slowly. `fit` needs (d − L)² ≥ d + L, or the noise is not identified.

    With ``missing=True``, x may have NaN, ``None``, ``pd.NA`` or a mask where a value is missing
    at random. ℓ is that of the entries that are present, and the posterior's ``covariance`` is
    (n, L, L). A row with no entry does not count in BIC.

    Examples
    --------
    >>> result = em.fit(em.models.FactorAnalysis(2), em.datasets.wine(), rng=0)
    >>> print(result.theta.loadings.shape, f"{result.log_likelihood:.1f}")
    (13, 2) -3477.0
    """

    constraints = {
        "mean": Real(),
        "loadings": Real(),
        "noise_variances": Positive(allow_zero=False),
    }
    _noise_name = "noise_variances"

    def start(self, x: Data, rng: Rng) -> Params:
        x, shares = _roughly_filled(x, rng), rng.uniform(0.1, 0.9, x.shape[1])
        return self._start_from(x, shares * x.var(axis=0))

    def refuse_unfittable(self, x: Array, columns: Sequence | None) -> None:
        n, d = x.shape
        most = sum((d - L) ** 2 >= d + L for L in range(1, d))
        if most < self.L:
            remedies = {0: "it takes 3 columns", 1: "use at most 1 factor"}
            raise ValueError(
                f"{self!r} has more parameters than the covariance of {d} columns can identify; "
                + remedies.get(most, f"use at most {most} factors")
            )
        super().refuse_unfittable(x, columns)
        collapse.refuse_constant(x, columns)
        # Unlike a full covariance, this model suits wide data. With gaps, `degenerate` must tell.
        if n > d and not np.isnan(x).any():
            # Only a relation among L + 1 columns or fewer lets their noise vanish together.
            values, vectors = np.linalg.eigh(np.corrcoef(x - x[0], rowvar=False))
            null = vectors[:, values < collapse.FLAT]
            for related in abs(null @ null.T) > 1e-9:
                if 1 < related.sum() <= self.L + 1:
                    collapse.refuse_collinear(x, columns, among=np.flatnonzero(related))

    def remark_on_fit(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> str:
        noise = theta.noise_variances
        shares = noise / (noise + np.square(theta.loadings).sum(axis=1))
        if shares.min() >= 0.005:
            return ""
        return (
            f"Noise is only {shares.min():.1g} of the variance of column {shares.argmin()}. If "
            "that keeps falling, the maximum is at 0 (a Heywood case), which no step will reach. "
            "Fewer factors may avoid it."
        )

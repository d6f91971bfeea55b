"""Planted problems whose answer is obvious, each made from a seed alone.

Groups lie at least 3.5 times the sum of their standard deviations apart, or two of them differ
sixfold in scale about one centre. The data are drawn here, and not by the package.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.linalg import hadamard

import emtheory as em
from emtheory import families
from emtheory.models import HMM, Mixture

APART = 3.5
LARGE = 40_000  # rows, which is enough to be sampled


class LogNormal(families.Family):
    """A reader's family, with only the three methods that it must have."""

    constraints = {"centres": em.constraints.Real(), "spreads": em.constraints.Positive()}

    def log_density(self, theta, x):
        squares = (np.log(x) - theta.centres) ** 2 / theta.spreads
        return -(squares + np.log(2 * np.pi * theta.spreads)) / 2 - np.log(x)

    def statistics(self, theta, x, r):
        return {"logs": em.Moments(np.log(x[:, 0]), weight=r)}

    def maximize(self, theta, s):
        return {"centres": s["logs"].mean, "spreads": s["logs"].covariance}


@dataclass
class Easy:
    model: em.Model
    x: object
    weights: object
    truth: dict

    def fit(self, **options):
        with warnings.catch_warnings(action="ignore", category=em.ConvergenceWarning):
            return em.fit(self.model, self.x, sample_weight=self.weights, **options)

    def right(self):
        """Where plain EM ends from the true θ."""
        return self.fit(init=self.truth, tol=1e-3, max_iter=500)


def _separation(offset, a, b):
    """The distance of two groups over the sum of their sds, along Fisher's direction."""
    axis = np.linalg.solve(a + b, offset)
    return axis @ offset / (np.sqrt(axis @ a @ axis) + np.sqrt(axis @ b @ axis) + 1e-300)


def _shapes(rng, K, d, kind):
    """Covariances: round, or long and thin; and alike, or of sizes up to a thousandfold apart."""

    def shape():
        lengths = np.ones(d) if kind == "spherical" else rng.choice([2, 30]) ** -rng.random(d)
        turn = np.eye(d) if kind == "diag" else np.linalg.qr(rng.normal(size=(d, d)))[0]
        return turn * lengths**2 @ turn.T if kind != "spherical" else np.eye(d)

    parallel = kind == "tied" or rng.random() < 0.25
    shapes = np.array([shape()] * K if parallel else [shape() for _ in range(K)])
    sizes = np.ones(K) if parallel else rng.choice([2, 30, 1000]) ** rng.random(K)
    return shapes * sizes[:, None, None] ** 2


def _placed(rng, K, d, kind, tails=1.0):
    """Means and covariances. `tails` is the ratio of a group's variance to its covariance here."""
    covariances, means = _shapes(rng, K, d, kind), [np.zeros(d)]
    if kind != "tied" and rng.random() < 0.2:
        covariances[1] = 36 * covariances[0]
        means.append(means[0])
    widest_gap = rng.choice([1.2, 10, 1000])
    while len(means) < K:
        own, beside = tails * covariances[len(means)], rng.integers(len(means))
        other = tails * covariances[beside]
        # In the groups' own units, so that long groups come to lie side by side.
        step = np.linalg.cholesky(own + other) @ rng.normal(size=d)
        step *= APART * 1.01 / _separation(step, own, other) * widest_gap ** rng.random()
        mean = means[beside] + step
        pairs = zip(means, tails * covariances)
        if all(_separation(mean - m, own, S) >= APART for m, S in pairs):
            means.append(mean)
        widest_gap *= 1.05
    units = 10 ** rng.uniform(-3, 3, 1 if kind == "spherical" else d) * np.ones(d)
    means = (np.array(means) + rng.choice([0, 1000]) * rng.normal(size=d)) * units
    covariances = covariances * np.outer(units, units)
    return means, (covariances + covariances.mT) / 2


def _noise(rng, covariances, z):
    roots = np.linalg.cholesky(covariances)[z]
    return (roots @ rng.normal(size=(*roots.shape[:2], 1)))[..., 0]


# Each of these gives a family, its true parameters, and a function from z to rows.


def _gaussian(rng, K, d):
    kind = str(rng.choice(["full", "full", "diag", "tied", "spherical"]))
    means, covariances = _placed(rng, K, d, kind)
    theta = {"means": means, "covariances": covariances}
    return (
        families.Gaussian(covariance=kind),
        theta,
        lambda z: means[z] + _noise(rng, covariances, z),
    )


def _student(rng, K, d):
    df = 6.0
    means, scales = _placed(rng, K, d, "full", df / (df - 2))

    def draw(z):
        return means[z] + _noise(rng, scales, z) / np.sqrt(rng.chisquare(df, (len(z), 1)) / df)

    theta = {"means": means, "scales": scales, "df": np.full(K, df)}
    return families.StudentT(df if rng.random() < 0.5 else None), theta, draw


def _poisson(rng, K, d):
    roots = np.cumsum([rng.uniform(0.5, 3), *APART * rng.choice([1.2, 30]) ** rng.random(K - 1)])
    rates = rng.permutation(roots) ** 2
    return families.Poisson(), {"rates": rates}, lambda z: rng.poisson(rates[z, None])


def _bernoulli(rng, K, d):
    # Any two rows of a Hadamard matrix differ in half of their places.
    probs = np.where(rng.permutation(hadamard(16))[:K] > 0, 0.9, 0.1)
    probs = np.hstack([probs, probs])
    return families.Bernoulli(), {"probs": probs}, lambda z: rng.random((len(z), 32)) < probs[z]


def _categorical(rng, K, d):
    favourites = np.array([rng.permutation(6)[:K] for _ in range(8)]).T
    probs = 0.9 * np.eye(6)[favourites] + 0.1 / 6

    def draw(z):
        return (rng.random((len(z), 8, 1)) > probs[z].cumsum(axis=2)[..., :-1]).sum(axis=2)

    return families.Categorical(range(6)), {"probs": probs}, draw


def _regression(rng, K, d):
    p = min(d, 3)
    sd = rng.choice([1, 30]) ** rng.random(K)
    slopes = rng.normal(0, 3 * sd.min(), (1, p)) + sd[:, None] * rng.normal(size=(K, p))
    # The lines stay apart over the whole range of the covariates, which is −1 to 1.
    clearance = APART * (sd[1:] + sd[:-1]) + abs(np.diff(slopes, axis=0)).sum(axis=1)
    intercepts = np.cumsum([0, *clearance * rng.choice([1.2, 100]) ** rng.random(K - 1)])

    def draw(z):
        u = rng.uniform(-1, 1, (len(z), p))
        return np.c_[rng.normal(intercepts[z] + (u * slopes[z]).sum(axis=1), sd[z]), u]

    theta = {"intercepts": intercepts, "slopes": slopes, "variances": sd**2}
    return families.Regression(), theta, draw


def _independent(rng, K, d):
    means, covariances = _placed(rng, K, d, "full")
    rates = rng.uniform(1, 10, K)

    def draw(z):
        return np.c_[means[z] + _noise(rng, covariances, z), rng.poisson(rates[z])]

    family = families.Independent((families.Gaussian(), d), families.Poisson())
    return family, {"means": means, "covariances": covariances, "rates": rates}, draw


def _readers(rng, K, d):
    means, covariances = _placed(rng, K, 1, "full")
    unit = np.ptp(means) / 10 + np.sqrt(covariances.max())
    centres, spreads = (means[:, 0] - means.mean()) / unit, covariances[:, 0, 0] / unit**2
    theta = {"centres": centres, "spreads": spreads}
    return (
        LogNormal(),
        theta,
        lambda z: stats.lognorm.rvs(
            np.sqrt(spreads[z, None]),
            scale=np.exp(centres[z, None]),
            size=(len(z), 1),
            random_state=rng,
        ),
    )


KINDS = [_gaussian] * 7 + [_student, _poisson, _bernoulli, _categorical]
KINDS += [_regression, _independent, _readers]


def _sizes(rng, K, d, large):
    enough = 15 * (d + 1)
    sizes = (enough * rng.choice([2, 12]) ** rng.random(K)).astype(int)
    sizes[:2] = sizes[:2].clip(100)  # these two may share a centre
    if large:
        rare = (np.arange(K) > 1) & (rng.random(K) < 0.4)
        sizes = np.where(rare, enough, sizes * LARGE // sizes[~rare].sum())
    return sizes


def _held(rng, theta, of_z):
    """Some true values to fix: of how z is drawn, or of one parameter of some components."""
    name = str(rng.choice([of_z, of_z, *(name for name in theta if name not in (of_z, "df"))]))
    value = np.array(theta[name], dtype=float)
    alike = np.ptp(value, axis=0).max() == 0
    if name not in ("initial", of_z) and not alike and rng.random() < 0.5:
        value[rng.permutation(len(value))[: len(value) // 2]] = np.nan
    return {name: value}


def easy(seed):
    rng = np.random.default_rng(seed)
    K, d, is_chain = int(rng.integers(2, 7)), int(rng.integers(1, 7)), rng.random() < 0.3
    family, theta, draw = KINDS[rng.integers(len(KINDS))](rng, K, d)
    sizes = _sizes(rng, K, d, large=seed % 10 == 9)
    z = np.repeat(np.arange(K), sizes)
    # A chain stays about ten steps in a state.
    runs = np.array_split(z, len(z) // 10 if is_chain else len(z))
    z = np.concatenate([runs[i] for i in rng.permutation(len(runs))])
    x, weights = draw(z).astype(float), None

    missing = rng.random() < 0.2
    if missing:
        modelled = 1 if isinstance(family, families.Regression) else x.shape[1]
        x[:, :modelled][rng.random((len(x), modelled)) < 0.1] = np.nan
    if is_chain:
        moves = np.full((K, K), 0.01)
        np.add.at(moves, (z[:-1], z[1:]), 1)
        of_z = {"transition": moves / moves.sum(axis=1, keepdims=True)}
        truth = {"initial": np.full(K, 1 / K), **of_z, **theta}
        model, x = HMM(K, family, missing=missing), np.array_split(x, rng.choice([1, 3]))
    else:
        labelled = rng.random() < 0.2
        if labelled:
            x = np.c_[x, np.full(len(x), np.nan)]
            known = rng.choice(len(x), rng.integers(2, 10), replace=False)
            x[known, -1] = z[known]
        if rng.random() < 0.2:
            # The smallest group comes to weigh as much as the largest.
            heavy = np.where(z == sizes.argmin(), sizes.max() // sizes.min(), 1)
            weights = rng.integers(1, 4, len(x)) * heavy * rng.choice([1, 1000])
        shares = np.bincount(z, weights)
        of_z = {"weights": shares / shares.sum()}
        truth = of_z | theta
        model = Mixture(K, family, missing=missing, labelled=labelled)
    # Under `fix` a reader's family has a numerical M-step, which takes minutes on large data.
    if rng.random() < 0.3 and not (isinstance(family, LogNormal) and len(z) > LARGE / 2):
        model = em.fix(model, **_held(rng, of_z | theta, *of_z))
    return Easy(model, x, weights, truth)


def shortfall(problem, result):
    """In nats. A fit that collapsed falls short by any amount."""
    right = problem.right()
    assert right.reason != "degenerate", "the problem is not an easy one"
    return np.inf if result.reason == "degenerate" else right.log_likelihood - result.log_likelihood

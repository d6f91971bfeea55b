"""Correct models, written in the many ways that readers write them."""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import emtheory as em
from emtheory.constraints import Positive, Real, Simplex, UnitInterval
from emtheory.distributions import Categorical, Gamma, MarkovChain, Normal


def log_normal(x, mean, variance):
    return -(np.log(2 * np.pi * variance) + (x - mean) ** 2 / variance) / 2


class TwoNormals(em.Model):
    """A hand-written M-step that reads the responsibilities."""

    constraints = {"weights": Simplex(), "means": Real(), "variances": Positive()}

    def start(self, x, rng):
        means = np.quantile(x, rng.uniform([0.1, 0.6], [0.4, 0.9]))
        return {"weights": [0.5, 0.5], "means": means, "variances": [x.var(), x.var()]}

    def log_joint(self, theta, x, z):
        return np.log(theta.weights[z]) + log_normal(x, theta.means[z], theta.variances[z])

    def log_likelihood(self, theta, x):
        densities = stats.norm.pdf(x[:, None], theta.means, np.sqrt(theta.variances))
        return np.log(densities @ theta.weights)

    def posterior(self, theta, x):
        fits = log_normal(x[:, None], theta.means, theta.variances)
        return Categorical(np.log(theta.weights) + fits)

    def m_step(self, theta, x, q):
        counts = q.probs.sum(axis=0)
        means = x @ q.probs / counts
        variances = (q.probs * (x[:, None] - means) ** 2).sum(axis=0) / counts
        return {"weights": counts / len(x), "means": means, "variances": variances}

    def simulate(self, theta, x, rng):
        z = rng.choice(2, size=len(x), p=theta.weights)
        return rng.normal(theta.means[z], np.sqrt(theta.variances[z])), z


class BloodGroups(em.ExponentialFamily):
    """Integer codes, −inf in the joint, and no `simulate`."""

    constraints = {"alleles": Simplex()}
    copies = np.array([[2, 0, 0], [1, 0, 1], [0, 2, 0], [0, 1, 1], [1, 1, 0], [0, 0, 2]])
    orders = np.array([1, 2, 1, 2, 2, 1])
    group = np.array([0, 0, 1, 1, 2, 3])

    def start(self, x, rng):
        return {"alleles": rng.dirichlet([5, 5, 5])}

    def log_joint(self, theta, x, z):
        log_p = np.log(self.orders[z]) + self.copies[z] @ np.log(theta.alleles)
        return np.where(self.group[z] == x, log_p, -np.inf)

    def log_likelihood(self, theta, x):
        a, b, o = theta.alleles
        return np.log([a * a + 2 * a * o, b * b + 2 * b * o, 2 * a * b, o * o])[x]

    def posterior(self, theta, x):
        return Categorical(np.column_stack([self.log_joint(theta, x, z) for z in range(6)]))

    def statistics(self, x, z):
        return {"copies": self.copies[z]}

    def maximize(self, theta, s):
        return {"alleles": s["copies"] / s["copies"].sum()}


class StudentT(em.ExponentialFamily):
    """Scalar parameters and a gamma latent."""

    constraints = {"loc": Real(), "variance": Positive()}

    def start(self, x, rng):
        return {"loc": rng.choice(x), "variance": x.var()}

    def log_joint(self, theta, x, z):
        return np.log(4 * z) - 2 * z + log_normal(x, theta.loc, theta.variance / z)

    def log_likelihood(self, theta, x):
        return stats.t.logpdf(x, 4, theta.loc, np.sqrt(theta.variance))

    def posterior(self, theta, x):
        return Gamma(5 / 2, (4 + (x - theta.loc) ** 2 / theta.variance) / 2)

    def statistics(self, x, z):
        return {"n": 1, "z": z, "zx": z * x, "zxx": z * x**2}

    def maximize(self, theta, s):
        loc = s["zx"] / s["z"]
        return {"loc": loc, "variance": (s["zxx"] - loc * s["zx"]) / s["n"]}


class RandomIntercepts(em.Model):
    """A list of groups of unequal size, and a normal latent."""

    constraints = {"mean": Real(), "between": Positive(), "within": Positive()}

    def start(self, x, rng):
        y = np.concatenate(x)
        return {"mean": y.mean() + rng.normal(), "between": y.var(), "within": y.var()}

    def summaries(self, x):
        return np.array([(len(y), np.mean(y), np.var(y)) for y in x]).T

    def log_joint(self, theta, x, z):
        sizes, means, spreads = self.summaries(x)
        fit = log_normal(means, z, theta.within) - spreads / theta.within / 2
        return log_normal(z, theta.mean, theta.between) + sizes * fit

    def log_likelihood(self, theta, x):
        covariances = [theta.within * np.eye(len(y)) + theta.between for y in x]
        return [
            stats.multivariate_normal.logpdf(y - theta.mean, cov=c) for y, c in zip(x, covariances)
        ]

    def posterior(self, theta, x):
        sizes, means, _ = self.summaries(x)
        variance = 1 / (1 / theta.between + sizes / theta.within)
        return Normal(
            variance * (theta.mean / theta.between + sizes * means / theta.within), variance
        )

    def m_step(self, theta, x, q):
        sizes, means, spreads = self.summaries(x)
        within = sizes @ (spreads + (means - q.mean) ** 2 + q.variance) / sizes.sum()
        return {
            "mean": q.mean.mean(),
            "between": q.mean.var() + q.variance.mean(),
            "within": within,
        }


class ExtraZeros(em.ExponentialFamily):
    """Counts, with a Gamma(3, 2) prior on the rate."""

    constraints = {"active": UnitInterval(), "rate": Positive()}

    def start(self, x, rng):
        return {"active": rng.uniform(0.3, 0.7), "rate": x.mean()}

    def log_prior(self, theta):
        return 2 * np.log(theta.rate) - 2 * theta.rate

    def log_joint(self, theta, x, z):
        off = np.where(x == 0, np.log(1 - theta.active), -np.inf)
        return np.where(z == 1, np.log(theta.active) + stats.poisson.logpmf(x, theta.rate), off)

    def log_likelihood(self, theta, x):
        return np.log(
            (1 - theta.active) * (x == 0) + theta.active * stats.poisson.pmf(x, theta.rate)
        )

    def posterior(self, theta, x):
        on = theta.active * np.exp(-theta.rate)
        on = np.where(x == 0, on / (on + 1 - theta.active), 1)
        with np.errstate(divide="ignore"):
            return Categorical(np.log(np.column_stack([1 - on, on])))

    def statistics(self, x, z):
        return {"n": np.ones(len(x)), "on": z, "count": x}

    def maximize(self, theta, s):
        return {"active": s["on"] / s["n"], "rate": (s["count"] + 2) / (s["on"] + 2)}

    def simulate(self, theta, x, rng):
        z = (rng.random(len(x)) < theta.active).astype(int)
        return z * rng.poisson(theta.rate, len(x)), z


class MisreadOutcomes(em.Model):
    """Covariates in a frame, and the package's numerical M-step. One outcome in ten is flipped."""

    def start(self, x, rng):
        return {"intercept": rng.normal(0, 0.3), "slope": 0}

    def log_odds(self, theta, x):
        return theta.intercept + theta.slope * x["dose"]

    def log_joint(self, theta, x, z):
        report = np.where(x["cured"] == z, 0.9, 0.1)
        return special.log_expit((2 * z - 1) * self.log_odds(theta, x)) + np.log(report)

    def log_likelihood(self, theta, x):
        p = 0.1 + 0.8 * special.expit(self.log_odds(theta, x))
        return np.log(p.where(x["cured"] == 1, 1 - p))

    def posterior(self, theta, x):
        odds = self.log_odds(theta, x) + np.log(9) * (2 * x["cured"] - 1)
        return Categorical(np.column_stack([0 * odds, odds]))


class MisreadByOptimiser(MisreadOutcomes):
    """The reader's own numerical M-step, at SciPy's loosest defaults."""

    def m_step(self, theta, x, q):
        dose = x["dose"].to_numpy()

        def loss(b):
            log_odds = b[0] + b[1] * dose
            return (np.logaddexp(0, log_odds) - q.probs[:, 1] * log_odds).sum()

        b = optimize.minimize(loss, [theta.intercept, theta.slope], method="Nelder-Mead").x
        return {"intercept": b[0], "slope": b[1]}


class Regimes(em.ExponentialFamily):
    """A chain of two Poisson states, with no closed forms. Its data are one long sequence."""

    constraints = {"transition": Simplex(), "rates": Positive()}

    def start(self, x, rng):
        return {"transition": [[0.8, 0.2], [0.3, 0.7]], "rates": [14, 25]}

    def evidence(self, theta, x):
        counts = x[..., None]
        return counts * np.log(theta.rates) - theta.rates - special.gammaln(counts + 1)

    def log_joint(self, theta, x, z):
        emitted = np.take_along_axis(self.evidence(theta, x), z[..., None], 2).sum(axis=(1, 2))
        return np.log(0.5) + np.log(theta.transition[z[:, :-1], z[:, 1:]]).sum(axis=1) + emitted

    def log_likelihood(self, theta, x):
        ahead, total = np.full((len(x), 2), 0.5), 0
        for step in np.exp(self.evidence(theta, x)).swapaxes(0, 1):
            chance = (ahead * step).sum(axis=1, keepdims=True)
            ahead, total = ahead * step / chance @ theta.transition, total + np.log(chance[:, 0])
        return total

    def posterior(self, theta, x):
        return MarkovChain([0.5, 0.5], theta.transition, self.evidence(theta, x))

    def statistics(self, x, z):
        r = np.eye(2)[z]
        return {"moves": r[:, :-1].mT @ r[:, 1:], "time": r.sum(1), "sum": (r.mT @ x[..., None])}

    def maximize(self, theta, s):
        transition = s["moves"] / s["moves"].sum(axis=1, keepdims=True)
        return {"transition": transition, "rates": s["sum"][:, 0] / s["time"]}


class Waits(em.families.Family):
    """A family, for a mixture or a chain."""

    constraints = {"rates": Positive()}

    def log_density(self, theta, x):
        return np.log(theta.rates) - x * theta.rates

    def statistics(self, theta, x, r):
        return {"count": r, "time": r * x}

    def maximize(self, theta, s):
        return {"rates": s["count"] / s["time"]}

    def sample(self, theta, x, z, rng):
        return rng.exponential(1 / theta.rates[z, None])


class QuickWaits(Waits):
    """The same, with every short cut that a family may have."""

    separable = True

    def maximize(self, theta, s):
        return {"rates": s["count"] / s["time"]}

    def summed_statistics(self, theta, x, r):
        return {"count": r.sum(axis=0), "time": x[:, 0] @ r}

    def mixture_e_step(self, theta, x, weights):
        joints = theta.weights * theta.rates * np.exp(-x * theta.rates)
        shares = weights[:, None] * joints / joints.sum(axis=1, keepdims=True)
        s = {"members": shares.sum(axis=0), **self.summed_statistics(theta, x, shares)}
        return weights @ np.log(joints.sum(axis=1)), s

    def maximize_free(self, theta, s, held):
        return {"rates": 1 / (s["time"] / s["count"])}

    def expected_score(self, theta, s):
        return {"rates": s["count"] / theta.rates - s["time"]}


class QuickLevel(em.ExponentialFamily):
    """z ~ N(mean, variance) and x ~ N(z, 1), with every short cut that a model may have."""

    constraints = {"mean": Real(), "variance": Positive()}

    def start(self, x, rng):
        return {"mean": rng.choice(x), "variance": x.var()}

    def log_joint(self, theta, x, z):
        return log_normal(z, theta.mean, theta.variance) + log_normal(x, z, 1)

    def log_likelihood(self, theta, x):
        return log_normal(x, theta.mean, theta.variance + 1)

    def posterior(self, theta, x):
        share = theta.variance / (theta.variance + 1)
        return Normal(theta.mean + share * (x - theta.mean), share)

    def statistics(self, x, z):
        return {"n": 1, "z": z, "zz": z**2}

    def maximize(self, theta, s):
        return {"mean": s["z"] / s["n"], "variance": s["zz"] / s["n"] - (s["z"] / s["n"]) ** 2}

    def expected_log_joint(self, theta, x, q):
        return self.log_joint(theta, x, q.mean) - q.variance * (1 / theta.variance + 1) / 2

    def expected_statistics(self, x, q, weights):
        return {"n": weights.sum(), "z": weights @ q.mean, "zz": weights @ (q.mean**2 + q.variance)}

    def statistics_given(self, theta, x, q, weights):
        return self.expected_statistics(x, q, weights)

    def e_step(self, theta, x, weights):
        s = self.expected_statistics(x, self.posterior(theta, x), weights)
        return weights @ self.log_likelihood(theta, x), s

    def scatter(self, s, mean):
        return s["zz"] - 2 * mean * s["z"] + s["n"] * mean**2

    def maximize_free(self, theta, s, held):
        mean = s["z"] / s["n"] if np.isnan(held["mean"]) else held["mean"]
        return {"mean": mean, "variance": self.scatter(s, mean) / s["n"]}

    def expected_score(self, theta, s):
        m, v = theta.mean, theta.variance
        return {
            "mean": (s["z"] - s["n"] * m) / v,
            "variance": (self.scatter(s, m) / v - s["n"]) / (2 * v),
        }

    def batch_step(self, thetas, x, weights):
        shares = thetas.variance / (thetas.variance + 1)
        z = thetas.mean + shares * (x[:, None] - thetas.mean)
        means = np.average(z, 0, weights)
        variances = np.average((z - means) ** 2, 0, weights) + shares
        ell = weights @ log_normal(x[:, None], thetas.mean, thetas.variance + 1)
        return ell, em.Params(mean=means, variance=variances)

    def accelerated_step(self, theta, x, weights, held):
        centre = np.average(x, 0, weights) if np.isnan(held["mean"]) else held["mean"]
        return {"mean": centre, "variance": np.average((x - centre) ** 2, 0, weights) - 1}


def _trial(rng):
    dose = rng.uniform(0, 4, 120)
    cured = rng.random(120) < 0.1 + 0.8 * special.expit(2 * dose - 4)
    columns = {"site": "north", "dose": dose, "cured": cured.astype(int)}
    return pd.DataFrame(columns, index=rng.permutation(120) + 1000)


_rng = np.random.default_rng(0)
DATA = {
    TwoNormals: em.datasets.faithful()[:, 1],
    BloodGroups: np.repeat(np.arange(4), [45, 13, 6, 36]),
    StudentT: em.datasets.newcomb(),
    RandomIntercepts: [
        _rng.normal(_rng.normal(5, 2), 1.5, size) for size in [2, 5, 3, 7, 1, 4, 6, 3]
    ],
    ExtraZeros: _rng.poisson(2.5, 80) * (_rng.random(80) < 0.6),
    MisreadOutcomes: _trial(_rng),
    MisreadByOptimiser: _trial(_rng),
    QuickLevel: _rng.normal(5, 3, 60),
}

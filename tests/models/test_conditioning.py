"""Conditioning on gaps, in batches, against the textbook's formulas a row at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import emtheory as em
from emtheory._numerics import conditioning
from emtheory._numerics.conditioning import Conditioned
from emtheory.statistics import total


def problem(K=3, d=9, n=120):
    """Patterns of every size, both shared and not, with a complete row and a blank one."""
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(K, d, 2 * d))
    x = rng.normal(size=(n, d))
    gaps = rng.random((n // 2, d)) < np.linspace(0, 1, n // 2)[:, None]
    x[np.vstack([gaps, rng.choice(gaps, n // 2)])] = np.nan
    return x, rng.normal(size=(K, d)), roots @ roots.mT / d


def by_the_book(row, mean, S):
    """The log density of what is present, the filled row, and the covariance of its gaps."""
    m = np.isnan(row)
    o = ~m
    slopes = np.linalg.solve(S[np.ix_(o, o)], S[np.ix_(o, m)]).T
    filled, spread = row.copy(), np.zeros(S.shape)
    filled[m] = mean[m] + slopes @ (row - mean)[o]
    spread[np.ix_(m, m)] = S[np.ix_(m, m)] - slopes @ S[np.ix_(o, m)]
    log_p = multivariate_normal(mean[o], S[np.ix_(o, o)]).logpdf(row[o]) if o.any() else 0
    return log_p, filled, spread


@pytest.mark.parametrize(("K", "most"), [(3, 2**18), (5, 100)])
def test_every_row_gets_the_textbook_regression(monkeypatch, K, most):
    monkeypatch.setattr(conditioning, "_MOST_NUMBERS", most)
    x, means, covariances = problem(K)
    given = Conditioned(x, means, covariances)
    found = given.log_densities(), given.filled, given.spreads()
    for i, k in np.ndindex(len(x), K):
        for mine, wanted in zip(found, by_the_book(x[i], means[k], covariances[k])):
            assert_allclose(mine[i, k], wanted, rtol=1e-12, atol=1e-13)
    assert not given.log_densities()[np.isnan(x).all(axis=1)].any()


@pytest.mark.parametrize("K", [3, 5])
def test_offsets_and_units_cost_no_digits(K):
    x, means, covariances = problem(K)
    # On a grid, so that moving and scaling the data is exact.
    x, means = np.round(64 * x) / 64, np.round(64 * means) / 64
    units = 2.0 ** np.array([0, 200, -200, 30, -30, 100, 0, -100, 5])
    plain = Conditioned(x, means, covariances)
    odd = Conditioned(
        (x + 2**40) * units, (means + 2**40) * units, covariances * np.outer(units, units)
    )
    assert_allclose(odd.distances, plain.distances, rtol=1e-12, atol=1e-13)
    assert_allclose(odd.spreads() / np.outer(units, units), plain.spreads(), atol=1e-13)
    assert_allclose(odd.filled / units, plain.filled + 2**40, rtol=3e-16)


def test_two_gaps_that_nearly_determine_each_other():
    """A block of the precision matrix would leave about four digits here."""
    root = np.array([[1, 0, 0], [1, 1e-6, 0], [0.5, 0, 1]])
    row, S = np.array([np.nan, np.nan, 2]), root @ root.T
    given = Conditioned(row[None], np.zeros((1, 3)), S[None])
    found = given.log_densities(), given.filled, given.spreads()
    for mine, wanted in zip(found, by_the_book(row, np.zeros(3), S)):
        assert_allclose(mine[0, 0], wanted, rtol=1e-9)


def test_the_summed_statistics_are_the_sum_of_the_rows():
    x, means, covariances = problem(n=16_000)
    family, theta = em.families.Gaussian(), em.Params(means=means, covariances=covariances)
    r = np.random.default_rng(0).random((len(x), 3))
    found = family.summed_statistics(theta, x, r)["x"]
    wanted = total(family.statistics(theta, x, r), np.ones(len(x)))["x"]
    for part in "weight", "mean", "covariance":
        assert_allclose(getattr(found, part), getattr(wanted, part), rtol=1e-11)

"""What must not change an answer: the origin, the units, the order of rows, weights for repeats."""

import numpy as np
from hypothesis import assume
from numpy.testing import assert_allclose

import emtheory as em
from emtheory import models
from emtheory._data.arrays import take
from tests.cases import every_model, for_models

CONTINUOUS = ("Gaussian", "Missing", "Censored", "Factor", "Probabilistic")


def step(case, x, theta, **options):
    """ℓ before and after one step, and the new θ."""
    assume(case.m_step(case.model.posterior(case.old, case.x)))  # not a collapse
    if isinstance(case.model, em.models.BinarySparseCoding):
        # Its M-step solves with E[z zᵀ], and so loses as many digits as that is ill-conditioned.
        second = case.model.posterior(case.old, case.x).expect(lambda z: z[:, :, None] * z[:, None])
        assume(np.linalg.cond(second.sum(axis=0)) < 1e6)
    result = em.fit(case.model, x, init=theta, max_iter=1, tol=0, **options)
    return result.trace, result.theta


def assert_same(a, b, rtol):
    assert_allclose(a[0], b[0], rtol=rtol, atol=rtol)
    for name in a[1]:
        assert_allclose(a[1][name], b[1][name], rtol=rtol, atol=rtol, err_msg=name)


def rescaled(case, shift, unit):
    """The data as shift + unit · x, and the number of densities that this stretches."""
    if isinstance(case.model, models.CensoredNormal):
        return np.c_[shift + unit * case.x[:, 0], case.x[:, 1:]], np.sum(case.x[:, 1] == 1)
    return [shift + unit * row for row in case.x], sum(np.isfinite(row).sum() for row in case.x)


def moved(theta, shift, unit):
    def move(name, value):
        if name in ("mean", "means", "intercept"):
            return shift + unit * value
        return value * unit ** (2 * ("variance" in name) + (name in ("loadings", "slopes")))

    return {name: move(name, value) for name, value in theta.items()}


@every_model
def test_row_order(case):
    shuffled = take(case.x, case.rng.permutation(len(case.x)))
    assert_same(step(case, shuffled, case.old), step(case, case.x, case.old), 1e-9)


@every_model
def test_weights_are_repeats(case):
    weights = case.rng.integers(1, 4, len(case.x))
    repeated = take(case.x, np.repeat(np.arange(len(case.x)), weights))
    # A row of weight 0 is no row at all.
    padded = take(case.x, np.r_[0, np.arange(len(case.x))])
    weighted = step(case, padded, case.old, sample_weight=np.r_[0, weights])
    assert_same(weighted, step(case, repeated, case.old), 1e-9)


@for_models(*CONTINUOUS)
def test_shift(case):
    """At 1e6 the data themselves keep ten digits; E[x²] − E[x]² would keep four."""
    trace, theta = step(case, rescaled(case, 1e6, 1)[0], moved(case.old, 1e6, 1))
    assert_same((trace, moved(theta, -1e6, 1)), step(case, case.x, case.old), 1e-6)


@for_models(*CONTINUOUS)
def test_scale(case):
    unit = 10.0 ** case.rng.integers(-30, 30)
    x, densities = rescaled(case, 0, unit)
    trace, theta = step(case, x, moved(case.old, 0, unit))
    back = trace + densities * np.log(unit), moved(theta, 0, 1 / unit)
    assert_same(back, step(case, case.x, case.old), 1e-8)

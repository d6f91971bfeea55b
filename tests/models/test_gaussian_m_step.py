"""The step that a Gaussian mixture's fit takes, by each kernel, against the textbook's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emtheory as em
from emtheory.families.gaussian import m_step
from emtheory.models import GaussianMixture


@pytest.mark.parametrize("kind", ["full", "diag", "spherical", "tied"])
@pytest.mark.parametrize(
    ("n", "d", "apart"),
    [(200, 2, 1), (9000, 3, 1), (3000, 12, 1), (900, 30, 0.1), (900, 30, 1.5)],
    ids=["one block", "shared centre", "many blocks", "wide", "wide and well apart"],
)
def test_a_fit_takes_the_textbook_step(kind, n, d, apart):
    rng, model = np.random.default_rng(0), GaussianMixture(3, covariance=kind)
    means = apart * rng.normal(size=(3, d))
    theta = {"weights": [0.2, 0.3, 0.5], "means": means, "covariances": [np.eye(d)] * 3}
    x, _ = model.simulate(theta, np.zeros((n, d)), rng)
    new = em.fit(model, x, init=theta, max_iter=1, tol=0).theta
    means, covariances = m_step(x, model.posterior(theta, x).probs, kind)
    assert_allclose(new.means, means, rtol=0, atol=1e-12)
    assert_allclose(new.covariances, covariances, rtol=0, atol=1e-12)


def test_a_wide_scatter_keeps_the_rows_of_a_very_rare_component():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 30))
    r = np.eye(3)[rng.integers(3, size=600)] * 10 ** rng.uniform(-20, 0, (600, 1)) * [1, 1, 1e-40]
    found = em.families.Gaussian().summed_statistics(None, x, r)["x"]
    assert_allclose(found.covariance, m_step(x, r)[1], rtol=0, atol=1e-13)

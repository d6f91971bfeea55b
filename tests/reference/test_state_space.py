"""State-space fits against the maxima that statsmodels' likelihood has."""

import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import emtheory as em

REFERENCES = json.loads(Path(__file__).with_name("state_space.json").read_text())


def data(name):
    if name == "blood_var_gaps":
        return em.datasets.blood()
    if name == "airquality_dynamic_factor":
        x = np.array(em.datasets.airquality())
        x[:, 0] = np.log(x[:, 0])
        return (x - np.nanmean(x, axis=0)) / np.nanstd(x, axis=0)
    x = np.array(em.datasets.nile(), dtype=float)
    if name.endswith("gaps"):
        x[20:40] = x[60:80] = np.nan
    return x


def problem(name):
    reference, x = REFERENCES[name], data(name)
    theta = em.Params(reference["params"])
    known = {k: v for k, v in theta.items() if k not in reference["options"]["free"]}
    model = em.models.StateSpace(
        len(theta.transition), observation_noise="diag", missing=bool(np.isnan(x).any()), mean=False
    )
    return reference, em.fix(model, **known), theta, [x]


@pytest.mark.parametrize("name", REFERENCES)
def test_the_default_fit_reaches_the_maximum(name):
    reference, model, theta, x = problem(name)
    result = em.fit(model, x, rng=0)
    assert result.converged
    assert result.log_likelihood == approx(reference["loglik"], abs=1e-6)
    assert result.n_parameters == reference["n_parameters"]
    found = result.theta.replace(
        observation=result.theta.observation * np.sign(result.theta.observation[0, 0])
    )
    for key, errors in reference["standard_errors"]["observed_information"].items():
        assert (abs(found[key] - theta[key]) <= 2e-3 * np.array(errors)).all(), key


@pytest.mark.parametrize("name", REFERENCES)
def test_the_smoother_and_the_standard_errors(name):
    reference, model, theta, x = problem(name)
    q, extra = model.posterior(theta, x), reference["extra"]
    rows = extra["rows_from_0"]
    assert em.log_likelihood(model, theta, x) == approx(reference["loglik"], abs=1e-9)
    assert q.filtered[0, rows] == approx(np.array(extra["filtered_means"]), rel=1e-9)
    assert q.mean[0, rows] == approx(np.array(extra["smoothed_means"]), rel=1e-9)
    assert q.covariance[0, rows] == approx(np.array(extra["smoothed_covariances"]), rel=1e-8)
    errors = em.standard_errors(model, theta, x)
    for key, wanted in reference["standard_errors"]["observed_information"].items():
        assert errors[key] == approx(np.array(wanted), rel=2e-3), key

"""Default fits of composed models, against mixtools, poLCA, teigen, sn, OpenMx, mclust and others.

In composed.json each case names its program and call. Its parameters were polished past that
program's stop, and its errors come from a numerical Hessian of a likelihood written in SciPy.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import emtheory as em
from emtheory import datasets
from emtheory.families import Categorical, Regression, StudentT
from emtheory.models import HMM, GaussianHMM, GaussianMixture, Mixture

HERE = Path(__file__).parent
FITS = json.loads((HERE / "composed.json").read_text(encoding="utf-8"))
ROW, COLUMN = np.indices((150, 4))
WAITS = datasets.faithful()[:, 1]
SURVEY_LEVELS = [[1, 2, 3], [1, 2], [1, 2], [1, 2, 3]]


def frame(name):
    return pd.read_csv(HERE / "data" / f"{name}.csv")


CASES = {
    "tonedata_k2": (Mixture(2, Regression()), datasets.tones()),
    "gss82_k2": (Mixture(2, Categorical(SURVEY_LEVELS)), datasets.survey()),
    "gss82_k3": (Mixture(3, Categorical(SURVEY_LEVELS)), datasets.survey()),
    "election_k3": (Mixture(3, Categorical([1, 2, 3, 4]), missing=True), frame("election")),
    "airquality_missing_k2": (GaussianMixture(2, missing=True), datasets.airquality()),
    "iris_missing_k3": (
        GaussianMixture(3, missing=True),
        np.where((3 * ROW + 5 * COLUMN) % 11, datasets.iris(), np.nan),
    ),
    "iris_semi_supervised": (
        GaussianMixture(3, labelled=True),
        np.c_[datasets.iris(), np.where(ROW[:, 0] % 5, np.nan, ROW[:, 0] // 50)],
    ),
    "faithful_fixed_mean": (em.fix(GaussianMixture(2), means=[[50], [np.nan]]), WAITS),
    "faithful_fixed_variance": (em.fix(GaussianMixture(2), covariances=[16, np.nan]), WAITS),
    "wine_t": (Mixture(1, StudentT()), datasets.wine()[:, 1:5]),
    "ais_t_k2": (Mixture(2, StudentT()), frame("ais")),
    "bnrf1ebv_hmm_k2": (HMM(2, Categorical(list("ACGT"))), [frame("bnrf1ebv")]),
    "ozone_hmm_missing_k2": (GaussianHMM(2, missing=True), [np.log(datasets.airquality()[:, 0])]),
}


def ours(named):
    """Their parameters, or their errors, in this package's names and shapes."""
    named = dict(named)
    if "coefficients" in named:
        lines = np.array(named.pop("coefficients"))
        named |= {"intercepts": lines[:, 0], "slopes": lines[:, 1:]}
    if "probabilities" in named:
        items = [np.array(item) for item in named.pop("probabilities").values()]
        most = max(item.shape[1] for item in items)
        padded = [np.pad(item, [(0, 0), (0, most - item.shape[1])]) for item in items]
        named["probs"] = np.stack(padded, axis=1)
    if "emissions" in named:
        named["probs"] = np.array(named.pop("emissions"))[:, None]
    if "location" in named:
        named = {"means": [named["location"]], "scales": [named["scale"]], "df": [named["df"]]}
    return {name.replace("locations", "means"): np.array(value) for name, value in named.items()}


@pytest.mark.parametrize("name", CASES)
def test_the_default_fit(name):
    (model, x), case = CASES[name], FITS[name]
    result = em.fit(model, x, rng=0)
    assert result.converged
    assert result.n_parameters == case["n_parameters"]
    if "usual" in case and result.log_likelihood < case["loglik"] - 1:
        case = case["usual"]
    assert result.log_likelihood == pytest.approx(case["loglik"], abs=1e-5, rel=0)
    theirs = em.Params(result.theta, **ours(case["params"]))
    for parameter, value in model.relabelling(theirs)(theirs).items():
        assert_allclose(result.theta[parameter], value, rtol=1e-3, atol=1e-3, err_msg=parameter)


@pytest.mark.parametrize(
    "name", [name for name, case in FITS.items() if case["errors"] and "hmm" not in name]
)
def test_standard_errors(name):
    (model, x), case = CASES[name], FITS[name]
    errors = em.standard_errors(model, {"weights": [1]} | ours(case["params"]), x)
    for parameter, value in ours(case["errors"]).items():
        assert_allclose(errors[parameter], value, rtol=0.01, atol=1e-12, err_msg=parameter)

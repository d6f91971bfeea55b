"""Every shipped model, with data that suit it."""

import numpy as np
import pytest

from emtheory import datasets, models

_rng = np.random.default_rng(0)
_bits = _rng.random((60, 3)) < 0.4
_gappy = datasets.wine()[::2, [0, 5, 6, 8, 11]]
_gappy[::7, 1] = _gappy[3::5, 3] = np.nan

SHIPPED = [
    (models.NoisyCoin(), _rng.integers(2, size=40)),
    (models.Linkage(), np.array([[12, 2, 3, 4], [9, 1, 2, 5], [14, 3, 1, 2]])),
    *(
        (models.GaussianMixture(2, covariance=kind), datasets.faithful()[:80])
        for kind in ("full", "diag", "tied", "spherical")
    ),
    (models.PoissonMixture(2), _rng.poisson(np.repeat([2, 9], 30))),
    (models.BinarySparseCoding(3), _rng.normal(_bits @ _rng.normal(0, 2, (3, 4)), 0.5)),
    (models.ProbabilisticPCA(2), datasets.iris()[::2]),
    (models.GaussianMixture(2, prior=models.CovariancePrior([0.1, 30])), datasets.faithful()[:80]),
    (models.GaussianMixture(2, floor=0.1), datasets.faithful()[:80]),
    (models.BernoulliMixture(2), datasets.carcinoma()),
    (models.MissingNormal(), datasets.airquality()[:60]),
    (models.CensoredNormal(), datasets.motorettes()),
    (models.FactorAnalysis(1), datasets.wine()[::2, [0, 5, 6, 8, 11]]),
    (
        models.GaussianHMM(2),
        np.split(datasets.geyser()[:60], [6, 11, 15, 21, 26, 32, 37, 43, 48, 54]),
    ),
    (models.PoissonHMM(2), [datasets.earthquakes()]),
    (models.FactorAnalysis(1, missing=True), _gappy),
]
shipped = pytest.mark.parametrize(("model", "x"), SHIPPED, ids=[repr(m) for m, _ in SHIPPED])

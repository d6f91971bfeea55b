"""Chapter 13, second page: families, covariates and groups."""

import numpy as np
from scipy import stats

from emtheory._base.params import Params
from emtheory._base.types import Rng
from emtheory.exercises._attempt import Attempt
from emtheory.statistics import Statistics, total


def families_lognormal(answer: Attempt, rng: Rng) -> None:
    family = answer()
    density, statistics, maximize = map(
        Attempt, (family.log_density, family.statistics, family.maximize)
    )
    for K in 2, 3:
        x = rng.uniform(0.5, 9, (4, 1))
        counts = rng.integers(1, 6, (4, K))
        theta = Params(centres=rng.normal(size=K), variances=rng.uniform(0.5, 2, K))
        wanted = stats.lognorm.logpdf(x, theta.variances**0.5, scale=np.exp(theta.centres))
        density.expect("the log density", density(theta, x), wanted)
        summed = Statistics(total(statistics(None, x, counts / 5), np.ones(len(x))))
        new = maximize(None, summed)
        logs = [np.log(x[:, 0]).repeat(column) for column in counts.T]
        maximize.expect("the centres", new["centres"], [y.mean() for y in logs])
        maximize.expect("the variances", new["variances"], [y.var() for y in logs])

"""The future of a state-space model."""

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Array, Rng, Seed
from emtheory._data.sequences import firsts
from emtheory._numerics.kalman import predict
from emtheory._numerics.normals import root_of


class NormalForecast:
    """What ``StateSpace.forecast`` returns. Index 0 of the steps is the first after the data end.

    It takes θ as known. Each step is normal.

    Attributes
    ----------
    mean, variance : (sequences, steps, d)
        Those of each entry of x, with the observation noise included.

    Examples
    --------
    >>> known = {"transition": 1, "observation": 1, "initial_mean": 0, "initial_covariance": 1e7}
    >>> model, x = em.fix(em.models.StateSpace(1), **known), [em.datasets.nile()]
    >>> future = model.forecast(em.fit(model, x, rng=0).theta, x, 2)
    >>> print(future.mean.ravel().round(), np.sqrt(future.variance).ravel().round(-1))
    [798. 798.] [140. 150.]
    """

    def __init__(self, theta: Params, mean: Array, covariance: Array, *, steps: int) -> None:
        self._theta = theta
        self._now = mean, covariance
        W, Sigma = theta.observation, theta.observation_covariance
        means, variances = [], []
        for _ in range(steps):
            mean, covariance = predict(mean, covariance, theta.transition, theta.state_covariance)
            means.append(expected_reading(theta, mean))
            variances.append((W @ covariance * W).sum(axis=2) + Sigma.diagonal())
        self.mean, self.variance = np.stack(means, axis=1), np.stack(variances, axis=1)

    def sample(self, rng: Seed) -> Array:
        """One whole future for each sequence, shaped like `mean`."""
        rng = np.random.default_rng(rng)
        n, steps, d = self.mean.shape
        m, V = self._now
        x, _ = walk(self._theta, m + normal_noise(V, n, rng), np.full(n, steps + 1), rng)
        return x.reshape(n, steps + 1, d)[:, 1:]

    def __repr__(self) -> str:
        return "NormalForecast of {} sequences, {} steps and {} columns".format(*self.mean.shape)


def expected_reading(theta: Params, z: Array) -> Array:
    """The mean of x, given each row of z."""
    return z @ theta.observation.T + theta.get("mean", 0)


def normal_noise(covariance: Array, n: int, rng: Rng) -> Array:
    return (root_of(covariance) @ rng.normal(size=(n, covariance.shape[-1], 1)))[..., 0]


def walk(theta: Params, first_states: Array, lengths: Array, rng: Rng) -> tuple[Array, Array]:
    """x and z, for sequences laid end to end."""
    first = firsts(lengths)
    A = theta.transition
    z = normal_noise(theta.state_covariance, len(first), rng)
    z[first] = first_states
    for t in np.flatnonzero(~first).tolist():
        z[t] += A.dot(z[t - 1])
    return expected_reading(theta, z) + normal_noise(theta.observation_covariance, len(z), rng), z

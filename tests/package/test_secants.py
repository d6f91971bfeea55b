"""Anderson acceleration that starts with another run's memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from emtheory.algorithms.secants import Memory

J = np.array([[0.9, 0.05, 0], [0.05, 0.5, 0.1], [0, 0.1, 0.2]])
TOP = np.array([1.0, 2, 3])


def F(theta):
    return TOP + J @ (theta - TOP)


@pytest.mark.parametrize("role", ["secants", "probes"])
def test_given_secants_make_the_first_jump_exact_for_a_linear_map(role):
    memory = Memory(20, **{role: [np.array([axis, J @ axis]) for axis in np.eye(3)]})
    start = np.zeros(3)
    for theta in start, F(start):
        memory.add(theta, F(theta))
    leap, _ = memory.leap(theta, F(theta))
    assert_allclose(F(theta) + leap, TOP, rtol=1e-6)

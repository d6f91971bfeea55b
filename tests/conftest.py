"""Options. Hypothesis is seeded, unless --hypothesis-profile=thorough has it search afresh."""

import os

# On arrays this small, threads only get in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

from tests.verified import Verified

common = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", max_examples=25, derandomize=True, database=None, **common)
settings.register_profile("thorough", max_examples=400, derandomize=False, **common)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--demo", action="store_true", help="show how close each result's cases came")


def pytest_configure(config):
    config.pluginmanager.register(Verified())
    if config.getoption("demo"):
        from tests.demo import Demo

        config.pluginmanager.register(Demo())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A notebook's cells share a kernel, so they stay with one worker. All else is dealt freely."""
    for item in items:
        if item.path.suffix == ".ipynb":
            item.add_marker(pytest.mark.xdist_group(item.path.stem))

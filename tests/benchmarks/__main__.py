"""Print the tables of the book's benchmarks page.

python -m tests.benchmarks [name of a table] ...
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import logging
import sys
import warnings
from importlib.metadata import version

from tests.benchmarks import mixed, state_space, tables

TABLES = {
    table.__name__: table
    for table in (
        *(tables.steps, tables.growth, tables.defaults, tables.easy, tables.small, tables.crowded),
        *(tables.errors, mixed.mixed, state_space.state_space, tables.online, tables.dask),
    )
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # every library objects to being stopped early
    logging.disable(logging.WARNING)
    print(
        ", ".join(
            f"{p} {version(p)}"
            for p in ("numpy", "numba", "scikit-learn", "hmmlearn", "statsmodels", "dask")
        )
    )
    for name in sys.argv[1:] or TABLES:
        print(f"\n{name}\n")
        for i, row in enumerate(TABLES[name]()):
            print("| " + " | ".join(row) + " |", flush=True)
            if i == 0:
                print("|---" + "|--:" * (len(row) - 1) + "|")

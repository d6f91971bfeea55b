"""The same numbers give the same fit, or a refusal in words, whatever holds them."""

import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import emtheory as em
from emtheory._data import arrays
from emtheory._data.groups import Groups
from tests.models.composed import COMPOSED
from tests.models.shipped import SHIPPED


def masked(a):
    return np.ma.masked_equal(np.nan_to_num(a, nan=-999), -999)


def columns(a):
    table = a.reshape(len(a), -1).T
    return {f"c{j}": [None if v != v else v for v in c.tolist()] for j, c in enumerate(table)}


HOLDERS = {
    "Fortran order": np.asfortranarray,
    "objects": lambda a: a.astype(object),
    "masked": masked,
    "masked rows": lambda a: list(masked(a)),
    "lists": lambda a: masked(a).tolist(),
    "tuples": lambda a: tuple(map(tuple, a)) if a.ndim > 1 else tuple(a),
    "pandas": lambda a: pd.DataFrame(columns(a)),
    "pandas, nullable": lambda a: pd.DataFrame(columns(a)).convert_dtypes(),
    "pandas, Arrow": lambda a: pd.DataFrame(columns(a)).convert_dtypes(dtype_backend="pyarrow"),
    "pandas, categories": lambda a: pd.DataFrame(columns(a)).convert_dtypes().astype("category"),
    "pandas, one name twice": lambda a: pd.DataFrame(columns(a)).rename(columns={"c1": "c0"}),
    "pandas series": lambda a: pd.Series(a) if a.ndim == 1 else pd.DataFrame(a),
    "polars": lambda a: pl.DataFrame(columns(a)),
    "polars series": lambda a: pl.Series(a) if a.ndim == 1 else pl.DataFrame(a, orient="row"),
    "Arrow": lambda a: pa.table(columns(a)),
    "Arrow array": lambda a: pa.array(columns(a)["c0"]) if a.ndim == 1 else pa.table(columns(a)),
    "xarray": xr.DataArray,
}
EVERY = SHIPPED + [
    pair for case, pair in COMPOSED.items() if "gaps" in case and "ragged" not in case
]


@pytest.mark.parametrize(("model", "x"), EVERY, ids=[repr(model) for model, _ in EVERY])
@settings(max_examples=settings().max_examples // 12)
@given(seed=st.integers(0, 999))
def test_every_container_gives_the_same_fit(model, x, seed):
    rng, is_chain = np.random.default_rng(seed), isinstance(x, list)
    init = model.start(x, rng)
    x = [np.array(s, float) for s in x] if is_chain else np.array(x, float)[rng.permutation(len(x))]
    options = {"init": init, "max_iter": 2, "tol": 0}
    plain = em.fit(model, x, **options)
    for name, hold in HOLDERS.items():
        held = [hold(sequence) for sequence in x] if is_chain else hold(x)
        if name == "pandas, categories" and re.search("Censored|Regression", repr(model)):
            with pytest.raises(TypeError, match="is a category"):  # a covariate, so not one slope
                em.fit(model, held, **options)
            continue
        with warnings.catch_warnings(action="error"):
            result = em.fit(model, held, **options)
        assert_allclose(result.trace, plain.trace, rtol=1e-10, err_msg=name)
        assert em.log_likelihood(model, result.theta, held) == pytest.approx(plain.log_likelihood)


@pytest.mark.parametrize("name", HOLDERS)
def test_a_gap_is_refused_by_its_place_in_every_container(name):
    x = np.array(em.datasets.faithful())
    x[7, 1] = np.nan
    with pytest.raises(ValueError) as caught:
        em.fit(em.models.GaussianMixture(2), HOLDERS[name](x))
    assert re.search(r"row 7, column (1|'c[01]'|'column_1').*missing=True", str(caught.value))


def test_an_xarray_of_dask_blocks_and_a_lazy_frame():
    x, model = em.datasets.faithful(), em.models.GaussianMixture(2)
    assert em.fit(model, xr.DataArray(x).chunk(100), rng=0).log_likelihood == pytest.approx(
        -1130.26396
    )
    with pytest.raises(TypeError, match="lazy"):
        em.fit(model, pl.DataFrame(x).lazy())


@pytest.mark.parametrize("columns", [["g", "y", "t"], [2, 0, 1], ["g", "y", "t", "note", "note"]])
def test_a_pandas_frame_keeps_names_that_are_numbers_or_repeat(columns):
    values = np.random.default_rng(0).normal(size=(6, len(columns)))
    values[:, 0] = [0, 0, 1, 1, 2, 2]
    x = pd.DataFrame(values, columns=columns, index=[9, 9, 3, 2, 1, 0])
    group, response, time = columns[:3]
    assert arrays.take(x, np.array([4, 4, 1])).equals(x.iloc[[4, 4, 1]].reset_index(drop=True))
    assert arrays.selected(x, (time, group)).equals(x[[time, group]])
    changed = Groups.of(x, group, (response,)).table_with(response, np.ones(6))
    assert changed.index.equals(x.index) and (changed[response] == 1).all()
    assert changed.drop(columns=response).equals(x.drop(columns=response))
    assert np.array_equal(x, values)

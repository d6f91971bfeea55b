"""One feature meeting another gives what the plain equivalent gives, or a refusal in words.

Each feature rewrites a task in two ways that mean the same: with the feature, and without it.
"""

import random
import warnings
from dataclasses import dataclass, fields, replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from numpy.testing import assert_allclose

import emtheory as em
from emtheory import datasets, families, models
from emtheory.sklearn import Estimator
from tests.models.composed import FAMILIES
from tests.models.shipped import SHIPPED

_rng = np.random.default_rng(0)
_walks = _rng.normal(size=(6, 15, 1)).cumsum(axis=1) / 2 + _rng.normal(size=(6, 15, 2))
_walks[..., 1] *= 2
MODELS = {repr(model): (model, x) for model, x in SHIPPED}
MODELS |= {
    name: (models.Mixture(2, FAMILIES[name][0]), FAMILIES[name][1])
    for name in ("StudentT-4", "Categorical", "Regression")
}
MODELS |= {
    "Independent": (
        models.Mixture(2, families.Independent((families.Gaussian(), 2), families.Poisson())),
        FAMILIES["Independent"][1][:, :3],
    ),
    "StateSpace": (em.fix(models.StateSpace(1), state_covariance=1, initial_covariance=1), _walks),
    "LinearMixed": (models.LinearMixed(0, group=2, fixed=[1]), datasets.sleepstudy()[:80]),
}


@dataclass(frozen=True)
class Task:
    model: em.Model
    x: object
    weights: object = None
    later: object = None  # x as it is passed after the fit, if that differs

    @property
    def data(self):
        return self.x if self.later is None else self.later

    @property
    def weighted(self):
        return {} if self.weights is None else {"sample_weight": self.weights}

    def each_table(self, change):
        return [change(s) for s in self.x] if self.model.units == "sequences" else change(self.x)


def has_setting(model, name):
    return name in {field.name for field in fields(getattr(model, "model", model))}


def with_setting(model, **setting):
    if hasattr(model, "held"):
        return em.fix(replace(model.model, **setting), **model.held)
    return replace(model, **setting)


def gaps(task, plain):
    """A mask means what NaN means. A few cells of the first column go."""
    if not has_setting(task.model, "missing"):
        return None

    def hidden(table):
        table = np.array(table, dtype=float)
        table.reshape(len(table), -1)[3::7, 0] = np.nan
        return table

    def masked(table):
        return np.ma.array(np.nan_to_num(hidden(table), nan=1), mask=np.isnan(hidden(table)))

    return (
        replace(task, model=with_setting(task.model, missing=True), x=task.each_table(masked)),
        replace(plain, model=with_setting(plain.model, missing=True), x=plain.each_table(hidden)),
    )


def labels(task, plain):
    """Labels of which none is known."""
    if not has_setting(task.model, "labelled"):
        return None
    x = np.ma.column_stack([task.x, np.full(len(task.x), np.nan)])
    x = x if np.ma.is_masked(x) else x.data
    return replace(task, model=with_setting(task.model, labelled=True), x=x), plain


def weights(task, plain):
    """Weights are repeats, of rows, of sequences or of groups."""
    counts = 1 + np.arange(len(plain.model.prepare(plain.x))) % 3
    if plain.model.units == "groups":
        groups = np.split(plain.x, len(counts))
        copies = [groups[i] for i in np.repeat(range(len(counts)), counts)]
        x = np.vstack([np.c_[rows[:, :2], np.full(len(rows), i)] for i, rows in enumerate(copies)])
    else:
        x = [plain.x[i] for i in np.repeat(range(len(counts)), counts)]
        x = x if plain.model.units == "sequences" else np.array(x)
    return replace(task, weights=counts), replace(plain, x=x)


def frame(task, plain):
    """After the fit, the frame comes with its columns in reverse."""

    def named(table):
        table = np.ma.filled(np.ma.asarray(table, dtype=float), np.nan).reshape(len(table), -1)
        return pd.DataFrame(table, columns=list("abcdefghijk")[: table.shape[1]])

    model = task.model
    if model.units == "groups":
        model = with_setting(model, response="a", fixed=["b"], group="c")
    later = task.each_table(lambda table: named(table).iloc[:, ::-1])
    return replace(task, model=model, x=task.each_table(named), later=later), plain


def fix(task, plain):
    """With every entry left free."""
    free = [name for name in task.model.constraints if name not in getattr(task.model, "held", ())]
    return replace(task, model=em.fix(task.model, **{free[-1]: np.nan})), plain


FEATURES = gaps, labels, weights, frame, fix  # in the order in which they can be applied


def numbers(x):
    """Data as an array, with a frame's columns in the order of their names."""
    if isinstance(x, list):
        return np.concatenate([numbers(table) for table in x])
    x = x.sort_index(axis=1) if isinstance(x, pd.DataFrame) else x
    x = np.asarray(x, dtype=float)
    return x.reshape(-1, x.shape[-1]) if x.ndim > 2 else x.reshape(len(x), -1)


def summary(task, result):
    found = result.summary(task.data, **task.weighted)
    return [found.estimate, found.standard_error, found.lower]


def bootstrap(task, result):
    # Unknown labels change the default kind, and what a simulation draws, so rows are resampled.
    kind = "rows" if has_setting(task.model, "labelled") else None
    found = em.bootstrap(result, task.data, draws=2, kind=kind, rng=0, **task.weighted)
    return [*found.thetas.values()]


def impute(task, result):
    (copy,) = em.impute(result, task.data, draws=1, rng=0, **task.weighted)
    return [numbers(copy)[:, 0]]


def select(task, result):
    best = em.select([task.model], task.x, init=dict(result.theta), **task.weighted).best
    return [best.bic, best.n, best.n_parameters]


def forecast(task, result):
    if task.model.units != "sequences":
        return []
    future = task.model.forecast(result.theta, task.data[:1], 2)
    return [future.mean.ravel(), future.variance.ravel()]


def saving(task, result, path=Path("fit.npz")):
    result.save(path)
    loaded = em.load(path)
    assert loaded.model == task.model
    each = loaded.model.log_likelihood(loaded.theta, task.data)
    return [loaded.bic, each @ (np.ones(len(each)) if task.weights is None else task.weights)]


def estimator(task, result):
    # scikit-learn wants two axes, and the columns in the order in which they were fitted.
    X = task.x[:, None] if task.model.units == "rows" and task.x.ndim == 1 else task.x
    fitted = Estimator(task.model, random_state=0).fit(X, **task.weighted)
    return [fitted.score(X, **task.weighted)]


USES = summary, bootstrap, impute, select, forecast, saving, estimator
# The refusals that a feature may bring. Any other must be the plain equivalent's too.
REFUSED = {(weights, impute): "no sample_weight"}
CASES = [
    (name, chosen)
    for name, (model, _) in MODELS.items()
    for count in (1, 2)
    for chosen in combinations(FEATURES, count)
    if (gaps not in chosen or has_setting(model, "missing"))
    and (labels not in chosen or has_setting(model, "labelled"))
]
if settings.default.derandomize:
    CASES = random.Random(0).sample(CASES, 30)


def outcome(use, task, result):
    try:
        return use(task, result)
    except (TypeError, ValueError, NotImplementedError) as error:
        last = pytest.ExceptionInfo.from_exception(error).traceback[-1]
        assert "emtheory" in last.path.parts and "raise" in str(last.statement), error
        return str(error)


@pytest.mark.parametrize(
    ("name", "chosen"),
    CASES,
    ids=[f"{name} with {' and '.join(f.__name__ for f in chosen)}" for name, chosen in CASES],
)
def test_features_together(name, chosen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tasks = Task(*MODELS[name]), Task(*MODELS[name])
    for feature in chosen:
        tasks = feature(*tasks)
    warnings.simplefilter("ignore", em.InformationWarning)
    warnings.simplefilter("ignore", em.ConvergenceWarning)
    init = dict(em.fit(tasks[1].model, tasks[1].x, rng=0).theta)
    fits = [em.fit(t.model, t.x, init=init, algorithm=em.Anderson(), **t.weighted) for t in tasks]
    for use in USES:
        got, plain = (outcome(use, task, result) for task, result in zip(tasks, fits))
        allowed = [REFUSED[feature, use] for feature in chosen if (feature, use) in REFUSED]
        if allowed:
            assert allowed[0] in got
        elif isinstance(plain, str) or isinstance(got, str):
            assert type(got) is type(plain), (use.__name__, got, plain)
        else:
            for a, b in zip(got, plain, strict=True):
                assert_allclose(a, b, rtol=2e-3, atol=1e-4, err_msg=use.__name__)

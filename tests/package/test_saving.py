"""A saved fit comes back whole, and a bad file is refused in words."""

import json
import os
import pickle
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emtheory as em
from emtheory import models
from tests.models.composed import COMPOSED
from tests.models.shipped import SHIPPED

FAITHFUL = pd.DataFrame(em.datasets.faithful(), columns=["length", "wait"])
EVERY = {repr(model): (model, x) for model, x in SHIPPED}
EVERY |= {n: pair for n, pair in COMPOSED.items() if "gaps" in n and "Waits" not in repr(pair[0])}
EVERY |= {
    "fixed": (em.fix(models.GaussianMixture(2), means=[[2, np.nan], [np.nan] * 2]), FAITHFUL),
    "limits": (models.CensoredNormal(upper=np.inf), em.datasets.motorettes()),
    "odd names": (models.MissingNormal(), FAITHFUL.set_axis([("é", 1), 2.5], axis=1)),
    "parts": (
        models.Mixture(1, em.families.Independent((em.families.Gaussian(floor=0.1), 2))),
        FAITHFUL,
    ),
}


@pytest.fixture
def path(tmp_path):
    em.fit(models.MissingNormal(), FAITHFUL).save(tmp_path / "fit.npz")
    return tmp_path / "fit.npz"


def assert_same(a, b):
    for field in fields(em.Fit):
        np.testing.assert_equal(getattr(a, field.name), getattr(b, field.name), field.name)
    assert (repr(a), a.columns) == (repr(b), b.columns)


@pytest.mark.parametrize(("model", "x"), EVERY.values(), ids=EVERY)
@pytest.mark.parametrize("keep_path", [True, False])
def test_it_comes_back_whole(model, x, keep_path, tmp_path):
    options = {"max_iter": 2, "tol": 0, "keep_path": keep_path, "algorithm": em.EM()}
    result = em.fit(model, x, rng=0, restarts=2, **options)
    result.save(tmp_path / "any name")
    assert_same(em.load(tmp_path / "any name"), result)


def test_a_loaded_fit_knows_whether_its_weights_were_counts_or_shares(tmp_path):
    """Three heads in five tosses, fitted exactly by one parameter."""
    for name, weights in {"counts": [3, 2], "shares": [0.6, 0.4]}.items():
        em.fit(models.NoisyCoin(), [1, 0], sample_weight=weights).save(tmp_path / name)
    counts, shares = em.load(tmp_path / "counts"), em.load(tmp_path / "shares")
    ell = 3 * np.log(0.6) + 2 * np.log(0.4)
    assert counts.bic == pytest.approx(-2 * ell + np.log(5))
    with pytest.warns(em.InformationWarning, match="weights are read as frequencies"):
        assert shares.bic == pytest.approx(-2 * ell / 5)
    assert "BIC" in repr(counts) and "BIC" not in repr(shares)


def test_a_file_of_version_1():
    result = em.load(Path(__file__).parent / "released/fit-version-1.npz")
    prior = models.CovariancePrior([0.1, 30])
    mixture = models.GaussianMixture(2, covariance="diag", prior=prior)
    assert result.model == em.fix(mixture, weights=[0.35, np.nan])
    assert (result.columns, result.n, result.converged) == (["length", "wait"], 272, True)
    assert result.path[-1] == result.theta and len(result.path) == len(result.trace)
    ell = em.log_likelihood(result.model, result.theta, FAITHFUL[["wait", "length"]])
    assert ell == pytest.approx(result.log_likelihood, rel=1e-12)


def test_a_readers_model_is_passed_in(path):
    class GaussianMixture(models.GaussianMixture):  # a shipped model's name, but not that model
        pass

    for model, x in COMPOSED["Waits, mixture"], (GaussianMixture(1), FAITHFUL):
        (result := em.fit(model, x, restarts=1, rng=0)).save(path)
        with pytest.raises(ValueError, match=r"model=\.\.\."):
            em.load(path)
        assert_same(em.load(path, model=model), result)
    with pytest.raises(ValueError, match="is not NoisyCoin"):
        em.load(path, model=models.NoisyCoin())
    with pytest.warns(UserWarning, match=r"not of GaussianMixture\(2\)"):
        em.load(path, model=GaussianMixture(2))


def rewrite(path, **changes):
    with np.load(path) as stored:
        arrays = dict(stored)
    np.savez(path, **arrays | {"header": json.dumps(json.loads(arrays["header"].item()) | changes)})


def test_a_newer_version(path):
    rewrite(path, version=2, parameters=None)
    with pytest.raises(ValueError, match="version 2.*upgrade"):
        em.load(path)


def test_truncated_damaged_and_foreign_files(path):
    whole = path.read_bytes()
    np.savez(path, x=[1])
    spoilt = whole[:100] + bytes(20) + whole[120:]
    for content in path.read_bytes(), b"a,b\n1,2\n", b"", whole[:-30], whole[:200], spoilt:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved fit, or is truncated"):
            em.load(path)


def test_nothing_in_a_file_is_run(path):
    mark = path.with_name("mark")

    class Payload:
        def __reduce__(self):
            return Path.touch, (mark,)

    rewrite(path, model={"call": "open", "arguments": [str(mark), "w"], "keywords": {}})
    for write in (
        lambda: None,
        lambda: np.savez(path, header=np.array(Payload())),
        lambda: path.write_bytes(pickle.dumps(Payload())),
    ):
        write()
        with pytest.raises(ValueError, match="not a saved fit"):
            em.load(path)
    assert not mark.exists()


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez_compressed", full_disk)
    with pytest.raises(OSError, match="No space left.*fit.npz"):
        em.load(path).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "fit"
    path.touch(0o600)
    em.fit(models.NoisyCoin(), [1, 1, 0]).save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_only_a_plain_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="plain file"):
        em.fit(models.NoisyCoin(), [1, 1, 0]).save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_a_file_that_unpacks_to_far_more_opens_only_on_request(tmp_path):
    result = replace(em.fit(models.NoisyCoin(), [1, 1, 0]), starts=np.zeros(7_000_000))
    result.save(tmp_path / "fit")
    with pytest.raises(ValueError, match="limit is 50,000,000; if you trust it, pass max_bytes"):
        em.load(tmp_path / "fit")
    assert em.load(tmp_path / "fit", max_bytes=60e6).starts.size == 7_000_000

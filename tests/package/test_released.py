"""What earlier releases stored, with what they computed from each fit."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emtheory as em
from emtheory.upgrade import unpickle
from tests.package.test_saving import assert_same

FOLDER = Path(__file__).parent / "released"
FIRST, SECOND = (unpickle(FOLDER / f"fits-{commit}.pickle") for commit in ("44cba57", "26568b5"))
FITS = {f"44cba57 {name}": case for name, case in FIRST["fits"].items()}
FITS |= {f"26568b5 {name}": case for name, case in SECOND["fits"].items()}
NAMES = vars(em.models) | vars(em.families) | {"fix": em.fix, "nan": np.nan, "inf": np.inf}


@pytest.mark.parametrize("name", FITS)
def test_a_pickled_fit_opens_whole_and_goes_on_as_it_did(name, tmp_path):
    case = FITS[name]
    result, model = case["fit"], case["fit"].model
    assert (repr(model), result.n_parameters) == (case["repr"], case["n_parameters"])
    assert result.bic == pytest.approx(case["bic"], rel=1e-14)
    if "reader" not in name:
        assert model == eval(case["repr"], NAMES) == pickle.loads(pickle.dumps(model))
    more = em.fit(model, case["x"], init=result.theta, max_iter=2, tol=0)
    # Under `fix`, a reader's M-step is numerical.
    assert_allclose(more.trace, case["next"], rtol=1e-8 if "reader-fix" in name else 1e-12)
    result.save(tmp_path / "fit")
    assert_same(em.load(tmp_path / "fit", model=model), result)


@pytest.mark.parametrize("name", SECOND["fits"])
def test_a_saved_fit_of_every_model_and_family_opens_whole(name):
    pickled = SECOND["fits"][name]["fit"]
    own = pickled.model if "reader" in name else None
    assert_same(em.load(FOLDER / "saved" / f"{name}.npz", model=own), pickled)


@pytest.mark.parametrize("name", ["selection", "summary", "bootstrap", "test", "pooled"])
def test_a_pickled_report_shows_what_it_showed(name):
    assert repr(SECOND["others"][name]).split() == SECOND["shown"][name].split()


def test_the_other_pickled_results():
    others = SECOND["others"]
    assert FIRST["selection"].best.model == em.models.PoissonMixture(2)
    assert others["algorithms"][:2] == [em.EM(), em.Anderson(memory=3)]
    assert others["covariance"].matrix @ others["information"].observed == pytest.approx(
        np.eye(3), abs=1e-6
    )
    assert others["report"].ok


def test_load_never_unpickles():
    with pytest.raises(ValueError, match="not a saved fit"):
        em.load(FOLDER / "fits-26568b5.pickle")

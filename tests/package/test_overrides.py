"""What a subclass changes is what runs, and what it leaves alone stays fast."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from pytest import approx

import emtheory as em
from emtheory import models
from emtheory.derivation.model import E_STEP
from emtheory.families import Gaussian, Independent
from emtheory.models import GaussianHMM, GaussianMixture, Mixture, PoissonMixture
from tests.laws.readers import DATA, TwoNormals, Waits
from tests.models.shipped import shipped
from tests.package.test_fit import ByHand, ByMoments, Y

COUNTS = em.datasets.earthquakes()
THETA = {"weights": [0.5, 0.5], "rates": [15, 25]}


def spying(model, method):
    """A subclass that overrides one method with itself, and a list of its calls."""
    calls = []

    def spy(self, *arguments):
        calls.append(arguments)
        return getattr(super(Spy, self), method)(*arguments)

    Spy = type("Spy", (type(model),), {method: spy})
    copy = object.__new__(Spy)
    vars(copy).update(vars(model))
    return copy, calls


@shipped
def test_an_override_is_called_and_gives_the_short_cuts_answer(model, x):
    x = [x[0][:8], x[0][8:14]] if isinstance(model, models.PoissonHMM) else x
    options = {"init": model.start(x, 0), "max_iter": 1, "tol": 0}
    plain = em.fit(model, x, **options)
    for method in {*E_STEP, "e_step", "maximize", "m_step", "log_prior"} - {"log_joint"}:
        if not hasattr(model, method):
            continue
        spy, calls = spying(model, method)
        assert em.fit(spy, x, **options).trace == approx(plain.trace, rel=1e-9), method
        assert calls, method
    spy, calls = spying(model, "log_joint")
    old, new = plain.path
    assert em.Q(spy, new, x, given=old) == approx(em.Q(model, new, x, given=old))
    assert calls


@pytest.mark.parametrize("Model", [GaussianMixture, GaussianHMM])
def test_a_subclass_that_only_adds_keeps_the_fast_step(Model):
    class Named(Model):
        def __init__(self, name):
            super().__init__(2)
            self.name = name

    assert Named("a").e_step.__func__ is Model(2).e_step.__func__
    assert repr(Named("a")) == "Named('a')"


def test_a_changed_joint_changes_q_once():
    class Tilted(PoissonMixture):
        def log_joint(self, theta, x, z):
            return super().log_joint(theta, x, z) + 1

    class Both(PoissonMixture):
        def log_joint(self, theta, x, z):
            return super().log_joint(theta, x, z) + 1

        def expected_log_joint(self, theta, x, q):
            return super().expected_log_joint(theta, x, q) + 1

    Qs = [em.Q(Model(2), THETA, COUNTS, given=THETA) for Model in (PoissonMixture, Tilted, Both)]
    assert Qs[1:] == approx([Qs[0] + len(COUNTS)] * 2)


def test_a_changed_family_loses_its_kernel():
    class Tilted(Gaussian):
        def log_density(self, theta, x):
            return super().log_density(theta, x) + 1

    plain, tilted = (em.fit(Mixture(2, family), Y, rng=0) for family in (Gaussian(), Tilted()))
    assert tilted.log_likelihood == approx(plain.log_likelihood + len(Y))


def test_a_prior_on_a_chain_is_climbed():
    class Offset(GaussianHMM):
        def log_prior(self, theta):
            return -3.0

    result = em.fit(Offset(2), [em.datasets.nile()], rng=0)
    assert result.objective == "log posterior"
    assert result.trace[-1] == approx(result.log_likelihood - 3)


def test_the_module_of_a_class_does_not_matter():
    class Halved(ByMoments):
        __module__ = "emtheory.models.mine"

        def m_step(self, theta, x, q):
            return theta.replace(mean=(theta.mean + q.mean.mean()) / 2)

    first, last = em.fit(Halved(), Y, max_iter=3, tol=0).path[::3]
    assert first.variance == last.variance


def test_a_reader_can_say_all_that_a_shipped_model_can():
    class Told(ByHand):
        axes = {"mean": ()}

        def count_observations(self, x):
            return np.where(x > 0, 5, 0)

        def relabelling(self, theta):
            return lambda t: dict(reversed(list(t.items())))

        def remark_on_fit(self, theta, x, weights, held):
            return "Mind the gap."

        def refuse_unfittable(self, x, columns):
            if len(x) == 1:
                raise ValueError("one row")

    result = em.fit(Told(), Y)
    assert (result.n, list(result.theta)) == (5 * np.sum(Y > 0), ["variance", "mean"])
    assert result.message.endswith("Mind the gap.")
    with pytest.raises(ValueError, match="one row"):
        em.fit(Told(), [1.0])
    with pytest.raises(ValueError, match="mean has shape"):
        em.fit(Told(), Y, init={"mean": [0, 0], "variance": 1})


def test_an_e_step_is_called_whatever_its_arguments_are_named():
    calls = []

    class Terse(ByMoments):
        def e_step(self, t, y, w):
            calls.append(t)
            return super().e_step(t, y, w)

    assert em.fit(Terse(), Y, max_iter=2, tol=0).path == tuple(calls)


@shipped
def test_a_model_is_a_frozen_dataclass(model, x):
    assert replace(model) == model and hash(replace(model)) == hash(model)
    with pytest.raises(FrozenInstanceError):
        model.K = 3


def test_the_base_classes_stay_small():
    for base, most in (em.ExponentialFamily, 22), (em.families.Family, 14):
        assert len([name for name in dir(base) if not name.startswith("_")]) <= most


def test_a_mixture_has_a_protocol_only_if_its_family_does():
    for name in "maximize_free", "expected_score":
        assert hasattr(Mixture(2, Gaussian()), name) and hasattr(models.HMM(2, Gaussian()), name)
        assert not hasattr(Mixture(2, Waits()), name)
        assert not hasattr(Mixture(2, Independent(Gaussian(), Waits())), name)


def test_fix_forwards_what_it_does_not_change():
    class Titled(GaussianMixture):
        def title(self):
            return f"{self.K} groups"

    held = em.fix(Titled(3), means=[[np.nan], [21.4], [np.nan]])
    assert held.title() == "3 groups" and isinstance(held, em.Model)
    galaxies = em.datasets.galaxies()
    init = em.fit(GaussianMixture(3), galaxies, rng=0).theta
    assert em.fit(em.fix(Titled(3), means=init.means), galaxies, init=init).spike


def test_axes_give_a_readers_model_shapes_labels_and_an_order():
    class Backwards(TwoNormals):
        def start(self, x, rng):
            return {name: np.flip(value) for name, value in super().start(x, rng).items()}

    class Sorted(Backwards):
        K = 2
        axes = dict.fromkeys(TwoNormals.constraints, ("component",))

    class Named(Backwards):
        axes = {"means": (("high", "low"),)}

    x = DATA[TwoNormals]
    named, ordered = em.fit(Named(), x, rng=0), em.fit(Sorted(), x, rng=0)
    assert ordered.theta.means == approx(named.theta.means[::-1], abs=1e-4)
    assert ordered.theta.means[0] < ordered.theta.means[1]
    assert "means[high]" in named.summary(x).labels
    with pytest.raises(ValueError, match=r"needs shape \(2,\)"):
        em.log_likelihood(Sorted(), ordered.theta.replace(means=[1, 2, 3]), x)


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("keep_path", [False, True])
def test_a_constraint_that_breaks_late_ends_the_fit_at_the_last_valid_theta(keep_path, crashes):
    class Drifting(em.Model):
        constraints = {"p": em.constraints.UnitInterval()}

        def log_likelihood(self, theta, x):
            if crashes and theta.p > 1:
                raise ValueError("p is out of range")
            return theta.p + 0 * x

        def posterior(self, theta, x):
            return em.distributions.Normal(x, 1)

        def m_step(self, theta, x, q):
            return {"p": theta.p + 1 / 64}

    with pytest.warns(em.ConvergenceWarning, match="step 65: after the M-step, p is 1.01"):
        result = em.fit(Drifting(), [0.0], init={"p": 0}, keep_path=keep_path)
    assert (result.reason, result.theta.p, result.steps) == ("degenerate", 1, 64)
    assert (result.evaluations, len(result.path)) == (64, 65 if keep_path else 0)


def test_replaces_refuses_a_name_that_is_not_there():
    with pytest.raises((TypeError, RuntimeError)) as caught:  # Python 3.11 wraps the error
        type("Typo", (em.Model,), {"expected_log_joint": em.replaces("log_jiont")(print)})
    assert "log_jiont" in str(caught.value.__cause__ or caught.value)

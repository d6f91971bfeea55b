"""The linear mixed model, on tables as users hold them."""

import pickle
from fractions import Fraction
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from scipy import optimize, stats

import emtheory as em
from emtheory.models import LinearMixed

R, nan = np.random.default_rng, np.nan
fit = partial(em.fit, rng=0)
SLEEP = pd.DataFrame(em.datasets.sleepstudy(), columns=["y", "t", "g"])
SLOPES = LinearMixed("y", group="g", fixed=["t"], random=["t"])
LEVELS = LinearMixed("y", group="g", fixed=["t"])
TOP = -875.969672
DIAGONAL = [[nan, 0], [0, nan]]
# Shuffled, with text labels, unequal sizes and a group of one row.
RAGGED = SLEEP.drop(range(1, 10)).sample(120, random_state=0)
RAGGED = pd.concat([RAGGED[RAGGED.g > 1], SLEEP[:1]]).assign(g=lambda x: [f"p{g:g}" for g in x.g])


def noise(seed):
    return SLEEP.assign(y=R(seed).normal(size=180))


def dense(x, beta, D, s):
    """Each group's log-likelihood, with its whole covariance matrix."""
    for _, rows in x.groupby("g"):
        Z = np.column_stack([np.ones(len(rows)), rows.t])
        yield stats.multivariate_normal(Z @ beta, Z @ D @ Z.T + s * np.eye(len(Z))).logpdf(rows.y)


def test_each_group_has_its_own_row():
    result = fit(SLOPES, RAGGED)
    q = result.posterior(RAGGED)
    assert list(q.groups) == sorted(set(RAGGED.g)) == list(SLOPES.groups(RAGGED))
    ells = SLOPES.log_likelihood(result.theta, RAGGED)
    assert ells == approx(list(dense(RAGGED, *result.theta.values())))
    for label, mean in zip(q.groups, q.mean):
        new = result.posterior(RAGGED[RAGGED.g == label].assign(g="new"))
        assert (list(new.groups), new.mean[0]) == (["new"], approx(mean))
    assert result.n == len(RAGGED)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype({"g": "category"}),
        lambda x: x.convert_dtypes(),
        lambda x: pl.DataFrame(x.to_dict("list")),
        lambda x: pl.DataFrame(x.to_dict("list")).cast({"g": pl.Categorical}),
        lambda x: pa.table(x.to_dict("list")),
    ],
)
def test_any_frame(convert):
    expected, x = fit(SLOPES, RAGGED), convert(RAGGED.assign(note=None, place="lab"))
    result = fit(SLOPES, x)
    assert result.log_likelihood == approx(expected.log_likelihood, abs=1e-8)
    assert list(result.posterior(x).groups) == sorted(set(RAGGED.g))
    new, _ = SLOPES.simulate(result.theta, x, 0)
    same, _ = SLOPES.simulate(result.theta, RAGGED, 0)
    assert type(new) is type(x) and np.asarray(new["y"]) == approx(same.y.to_numpy())


def test_arrays_go_by_position(tmp_path):
    model, x = LinearMixed(0, group=2, fixed=1, random=1), SLEEP.to_numpy()
    np.save(tmp_path / "x.npy", x)
    with_text = [[y, t, f"p{g}", None] for y, t, g in x]
    for table in x, with_text, pd.DataFrame(x), np.load(tmp_path / "x.npy", mmap_mode="r"):
        assert fit(model, table).log_likelihood == approx(TOP)
    with pytest.raises(TypeError, match="each group whole"):
        fit(model, da.from_array(x, chunks=25))
    with pytest.raises(ValueError, match="nan in row 0, column 0"):
        fit(model, np.ma.masked_equal(x, x[0, 0]))


def test_labels_too_large_for_a_float_stay_apart():
    x = SLEEP.assign(g=SLEEP.g.astype(int) + 2**60)
    assert fit(SLOPES, x).log_likelihood == approx(TOP)


def test_other_columns_are_ignored():
    wide = SLEEP.assign(a=[[1]] * 180, b=nan, c=pd.Timestamp("2020-01-01"), d="text")
    wide = wide.set_axis(["y", "t", "g", "a", "a", pd.Timestamp("2020-01-01"), 3], axis=1)
    result = fit(SLOPES, wide)
    assert result.columns == ["y", "t", "g"]
    for later in SLEEP[["g", "t", "y"]], SLEEP.assign(e=1, f=2, h=3, i=4):
        assert result.posterior(later).mean == approx(result.posterior(wide).mean)
        assert result.summary(later).labels[1] == "coefficients[t]"


def with_entry(column, value):
    return SLEEP.assign(**{column: SLEEP[column].astype(object).mask(SLEEP.index == 7, value)})


@pytest.mark.parametrize(
    ("model", "x", "words"),
    [
        (SLOPES, with_entry("y", nan), "row 7, column 'y'.*missing"),
        (SLOPES, with_entry("t", None), "row 7, column 't'.*missing"),
        (SLOPES, with_entry("t", np.inf), "row 7, column 't'.*finite"),
        (SLOPES, with_entry("t", "late"), "column 't'.*'late' in row 7"),
        (SLOPES, with_entry("g", None), "row 7, column 'g'"),
        (SLOPES, pl.DataFrame(with_entry("g", nan).to_dict("list")), "row 7, column 'g'"),
        (SLOPES, SLEEP.assign(t=pd.Timestamp("2020-01-01")), "column 't'.*date"),
        (SLOPES, SLEEP.assign(y=SLEEP.y * 1e160), "column 'y'.*out of range"),
        (SLOPES, SLEEP.drop(columns="t"), "no column 't'"),
        (SLOPES, SLEEP[["y", "t", "t", "g"]], "more than one column 't'"),
        (SLOPES, SLEEP.to_numpy(), "no column 'g'.*positions"),
        (SLOPES, SLEEP[:0], "no rows"),
        (SLOPES, SLEEP.y, "one long table"),
        (SLOPES, SLEEP.assign(g=1), "'g' has only one group"),
        (LEVELS, SLEEP.assign(g=range(180)), "'g' has only one row"),
        (SLOPES, SLEEP[SLEEP.t < 2], "no more rows than its 2 random effects"),
        (SLOPES, SLEEP.assign(t=0.1), "'t' is constant"),
        (SLOPES, SLEEP.assign(y=0.1), "'y', is constant"),
        (LEVELS, SLEEP.assign(y=SLEEP.g**2 + 0.3 * SLEEP.t), "fit column 'y' exactly"),
        (SLOPES, SLEEP.assign(t=SLEEP.g % 2), r"not identified, since \['t'\]"),
        (SLOPES, SLEEP.assign(t=SLEEP.t + 1e9), "column 't'.*Subtract"),
        (
            LinearMixed("y", group="g", fixed=["t", "v", "u"]),
            SLEEP.assign(u=3 - 2 * SLEEP.t, v=SLEEP.t**2),
            r"\['t', 'u'\] are collinear",
        ),
    ],
)
def test_a_refusal_names_its_cause(model, x, words):
    with pytest.raises((TypeError, ValueError), match=words):
        fit(model, x)


@pytest.mark.parametrize(
    ("model", "y", "t"),
    [
        (SLOPES, (1e9, 1), (0, 1)),
        (LEVELS, (1e9, 1), (1e9, 1)),
        (SLOPES, (0, 1), (2000, 1)),
        (SLOPES, (0, 1e-8), (0, 1e8)),
        (SLOPES, (0, 1e60), (0, 1e-30)),
    ],
)
def test_offsets_and_units_change_nothing(model, y, t):
    plain = fit(model, SLEEP)
    result = fit(model, SLEEP.assign(y=y[0] + y[1] * SLEEP.y, t=t[0] + t[1] * SLEEP.t))
    assert result.converged and "boundary" not in result.message
    assert result.log_likelihood + 180 * np.log(y[1]) == approx(plain.log_likelihood, abs=1e-6)
    assert result.theta.coefficients[1] * t[1] / y[1] == approx(plain.theta.coefficients[1])
    assert result.theta.noise_variance / y[1] ** 2 == approx(plain.theta.noise_variance)


def test_a_far_covariate_gets_its_error_from_the_bootstrap():
    x = SLEEP.assign(t=SLEEP.t + 1e9)
    result = fit(LEVELS, x)
    assert "Column 't' lies so far from 0" in result.message
    found = em.bootstrap(result, x, draws=40, rng=0, progress=False)
    assert not found.failed and found.standard_errors.coefficients[1] == approx(0.8, rel=0.25)


def test_effects_far_larger_than_the_noise():
    """Plain EM would hardly move the coefficient of a covariate that is constant in each group."""
    x = noise(0).assign(t=R(1).normal(size=18).repeat(10))
    x["y"] += 1e5 * R(2).normal(size=18).repeat(10)
    means = x.groupby("g").mean()
    line = np.polyfit(means.t, means.y, 1)[::-1]
    start = {"coefficients": [0, 0], "covariance": [[1e10]], "noise_variance": 1}
    assert fit(LEVELS, x, init=start, algorithm=em.Anderson()).theta.coefficients == approx(line)


def test_a_weight_counts_a_group():
    weights = np.r_[3, 0, np.ones(16)]
    copies = [SLEEP[SLEEP.g != 2], SLEEP[:10].assign(g=30), SLEEP[:10].assign(g=31)]
    weighted, repeated = (
        fit(SLOPES, SLEEP, sample_weight=weights),
        fit(SLOPES, pd.concat(copies)),
    )
    assert weighted.bic == approx(repeated.bic, abs=1e-7)
    with pytest.raises(ValueError, match="one weight for each of the 18 groups"):
        fit(SLOPES, SLEEP, sample_weight=np.ones(180))


@pytest.mark.parametrize(
    "model", [SLOPES, em.fix(SLOPES, covariance=DIAGONAL, coefficients=[nan, 5])]
)
def test_it_passes_the_checker(model):
    report = em.laws.check(model, RAGGED)
    assert report.ok, report
    assert {"m_step_maximizes", "ascent", "shortcuts"} <= set(report.passed)


@pytest.mark.parametrize(
    "held",
    [
        {},
        {"coefficients": [nan, 5]},
        {"coefficients": [240, nan]},
        {"coefficients": [240, 5], "noise_variance": 500},
        {"covariance": DIAGONAL},
        {"covariance": [[400, 0], [0, nan]]},
        {"covariance": [[400, nan], [nan, nan]]},
    ],
)
def test_the_accelerated_step_climbs_to_plain_ems_top(held):
    model = em.fix(SLOPES, **held)
    plain, result = fit(model, RAGGED, algorithm=em.SQUAREM()), fit(model, RAGGED)
    assert result.converged and result.log_likelihood == approx(plain.log_likelihood, abs=1e-6)
    for name, value in held.items():
        assert np.where(np.isnan(value), result.theta[name], value) == approx(result.theta[name])
    for scale in 1e-3, 1e3:
        start = {"coefficients": [0, 0], "covariance": scale * np.eye(2), "noise_variance": 1}
        trace = fit(model, RAGGED, init=start, algorithm=em.Anderson(), max_iter=2, tol=0).trace
        assert (np.diff(trace) > 0).all()


def test_a_subclass_that_changes_the_model_loses_the_short_cut():
    class Known(LinearMixed):
        def maximize(self, theta, s):
            return super().maximize(theta, s).replace(noise_variance=theta.noise_variance)

    result = fit(Known("y", group="g"), SLEEP)
    assert result.theta.noise_variance == result.path[0].noise_variance


@pytest.mark.parametrize(
    ("model", "x", "words"),
    [
        (LEVELS, noise(1), "variance of 0 for the random effect of intercept "),
        (LEVELS, SLEEP.assign(y=SLEEP.t**2), "variance of 0"),
        (SLOPES, noise(1), "variance of 0 for the random effect of intercept and of t"),
        (SLOPES, noise(1).assign(t=SLEEP.t + 2000), "variance of 0"),
        (SLOPES, noise(0), "correlation of −1"),
        (SLOPES, noise(0).assign(t=-1e8 * SLEEP.t), "correlation of +1"),
        (em.fix(SLOPES, covariance=DIAGONAL), noise(0), "effect of intercept ("),
    ],
)
def test_a_boundary_is_reached_and_named(model, x, words):
    result = fit(model, x)
    assert result.converged and result.steps < 60
    assert "boundary" in result.message and words in result.message


def test_the_boundary_is_the_top():
    x = noise(0)
    y, Z = x.y.to_numpy().reshape(18, 10), np.column_stack([np.ones(10), np.arange(10)])

    def loss(v):
        W = Z @ [[v[0], 0], v[1:3]]
        return (
            -stats.multivariate_normal(Z @ v[3:5], W @ W.T + v[5] ** 2 * np.eye(10)).logpdf(y).sum()
        )

    top = -optimize.minimize(loss, [0.3, 0, 0.1, 0, 0, 1]).fun
    assert fit(SLOPES, x).log_likelihood == approx(top, abs=1e-6)


def test_a_small_variance_that_is_real_or_held_is_no_boundary():
    assert "boundary" not in fit(LEVELS, noise(0)).message
    assert "boundary" not in fit(em.fix(LEVELS, covariance=1e-6), noise(1)).message


def test_a_variance_of_zero_blanks_only_its_own_error():
    errors = fit(LEVELS, noise(1)).summary(noise(1)).standard_error
    assert np.isnan(errors).tolist() == [False, False, True, False]


@pytest.mark.parametrize("seed", range(3))
def test_effects_far_larger_than_the_noise_cost_no_digits(seed):
    """The oracle eliminates in each group's whole covariance, in exact fractions."""
    x = RAGGED.assign(t=RAGGED.t - 3)
    slopes = 1e5 * R(seed).normal(size=18)[pd.factorize(x.g)[0]]
    x["y"] = slopes * x.t + R(seed + 3).normal(size=len(x))
    result, exact, wanted = fit(SLOPES, x), np.vectorize(Fraction), 0
    beta, D, noise_variance = map(exact, result.theta.values())
    for _, rows in x.groupby("g"):
        Z = exact(np.column_stack([np.ones(len(rows)), rows.t]))
        V, r = Z @ D @ Z.T + noise_variance * np.eye(len(Z), dtype=int), exact(rows.y) - Z @ beta
        for i in range(len(V)):
            wanted += stats.norm.logpdf(float(r[i]), scale=float(V[i, i]) ** 0.5)
            V, r = V - np.outer(V[i], V[i]) / V[i, i], r - V[i] * r[i] / V[i, i]
    assert result.converged and result.log_likelihood == approx(wanted, abs=1e-8, rel=0)


def test_it_says_when_precision_runs_out():
    x = noise(0).assign(t=SLEEP.t + 2000)
    x["y"] += 1e4 * R(1).normal(size=18).repeat(10) * SLEEP.t
    assert "precision" in fit(SLOPES, x).message


@pytest.mark.parametrize("kind", ["parametric", "rows"])
def test_the_bootstrap_draws_groups(kind):
    """Rows drawn one by one would give the slope an error of about 1."""
    found = em.bootstrap(fit(SLOPES, SLEEP), SLEEP, kind=kind, draws=50, rng=0, progress=False)
    assert not found.failed and found.standard_errors.coefficients[1] == approx(1.5, rel=0.2)


def test_an_alternative_may_read_more_columns_than_the_null():
    null = LinearMixed("y", group="g")
    test = em.likelihood_ratio_test(null, LEVELS, RAGGED, draws=19, rng=0, progress=False)
    assert test.p_value == 0.05 and not test.failed
    assert 0.3 < test.replicates.mean() < 2.5  # χ² with one degree of freedom
    absent = LinearMixed("y", group="g", fixed=["age"])
    selection = em.select([null, LEVELS, SLOPES, absent], SLEEP, rng=0)
    assert selection.best.model == SLOPES and "'age'" in selection.left_out[0][1]


def test_two_rows_a_group_are_enough_if_their_times_vary():
    g = np.random.default_rng(5)
    i = np.repeat(np.arange(70), 2)
    t = np.tile([0, 1], 70) * g.uniform(0.2, 4, 140)
    y = g.normal(0, 2, 70)[i] + (1 + g.normal(size=70))[i] * t + g.normal(size=140)
    result = em.fit(SLOPES, pd.DataFrame({"g": i, "t": t, "y": y}), rng=0)
    # The top of the profiled likelihood, from dense algebra and SciPy's optimiser.
    assert result.converged and result.log_likelihood == approx(-326.47160, abs=1e-4)


def test_many_groups():
    """Enough of them that the fit starts on a sample."""
    x = pd.concat([SLEEP.assign(g=SLEEP.g + 18 * k) for k in range(120)])
    assert fit(SLOPES, x).log_likelihood / 120 == approx(TOP, abs=1e-6)


@pytest.mark.parametrize("model", [SLOPES, em.fix(LEVELS, noise_variance=900)])
def test_a_fit_is_saved_and_pickled(model, tmp_path):
    result = fit(model, RAGGED.assign(note="x"))
    result.save(tmp_path / "fit.npz")
    for again in em.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(result)):
        assert repr(again) == repr(result) and "group='g'" in repr(again)
        assert again.posterior(RAGGED).mean == approx(result.posterior(RAGGED).mean)


def test_a_correlation_of_one_is_no_saddle():
    found = fit(SLOPES, noise(0)).summary(noise(0))
    assert np.isfinite(found.standard_error[:2]).all() and "saddle" not in str(found)


def best_by_search(x, X, Z, starts):
    """The highest ℓ that a general optimiser finds for independent effects, from given log sds."""
    same = x.g.to_numpy()[:, None] == x.g.to_numpy()

    def loss(log_sds):
        *D, s = np.exp(2 * log_sds)
        root = np.linalg.cholesky(same * (Z * D @ Z.T) + s * np.eye(len(x)))
        A, b = np.linalg.solve(root, X), np.linalg.solve(root, x.y)
        left = b - A @ np.linalg.lstsq(A, b)[0]
        return np.log(root.diagonal()).sum() - stats.norm.logpdf(left).sum()

    return [-optimize.minimize(loss, start, method="Nelder-Mead").fun for start in starts]


@pytest.mark.parametrize("seed", range(3))
def test_slopes_that_differ_within_and_between_groups_make_two_tops(seed):
    rng, g = R(0), np.arange(30).repeat(3)
    level = rng.normal(size=30)[g]
    x = pd.DataFrame({"g": g, "t": level + 0.2 * rng.normal(size=90)})
    x["y"] = 10 * level + 0.5 * rng.normal(size=90)
    X = np.column_stack([np.ones(90), x.t])
    low, high = best_by_search(x, X, X[:, :1], [[-1, 1], [2, -1]])
    assert low < high - 20
    assert fit(LEVELS, x, rng=seed).log_likelihood == approx(high, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_independent_effects_of_a_calendar_year_make_two_tops(seed):
    rng, g, t = R(0), np.arange(20).repeat(5), np.tile(np.arange(5), 20)
    y = (1 + rng.normal(size=20)[g]) * t + rng.normal(size=100)
    x = pd.DataFrame({"g": g, "t": 2010 + t, "y": y})
    Z = np.column_stack([np.ones(100), x.t])
    high = max(best_by_search(x, Z, Z, [[1, -7, 0], [7, 0, 0]]))
    result = fit(em.fix(SLOPES, covariance=DIAGONAL), x, rng=seed)
    assert result.log_likelihood == approx(high, abs=1e-5)

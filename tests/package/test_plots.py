"""Plots draw what they say, on the axes that they are given."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import emtheory as em
from emtheory import plots
from emtheory.distributions import Categorical


@pytest.fixture
def ax():
    return Figure().subplots()


def test_bounds_lie_under_the_likelihood_and_touch_it(ax):
    grid = np.linspace(0.1, 0.9, 9)
    plots.bounds(em.models.NoisyCoin(), [1], "heads", grid, given=[{"heads": 0.5}], ax=ax)
    ell, bound = (line.get_ydata() for line in ax.lines[:2])
    assert_allclose(ell, np.log(0.25 + grid / 2))
    assert (ell - bound > 1e-9).tolist() == [True] * 4 + [False] + [True] * 4


def test_the_gap_reaches_from_the_bound_to_the_likelihood(ax):
    plots.decomposition(em.models.NoisyCoin(), {"heads": 0.5}, [1], Categorical([[0, 0]]), ax=ax)
    (bar,) = ax.patches
    assert_allclose([bar.get_y(), bar.get_y() + bar.get_height()], np.log([3**0.5 / 4, 0.5]))


def test_ellipses_are_contours_of_their_component(ax):
    result = em.fit(em.models.GaussianMixture(2), em.datasets.faithful(), rng=0)
    plots.mixture(result.theta, em.datasets.faithful(), ax=ax)
    offsets = ax.lines[1].get_xydata() - result.theta.means[0]
    assert_allclose((offsets @ np.linalg.inv(result.theta.covariances[0]) * offsets).sum(1), 4)


def test_a_very_narrow_component_is_drawn_to_its_peak(ax):
    theta = {"weights": [0.5, 0.5], "means": [[0.1234], [50]], "covariances": [[[1e-8]], [[400]]]}
    plots.mixture(theta, np.linspace(-10, 100, 50), ax=ax)
    assert_allclose(ax.lines[0].get_ydata().max(), 0.5 / np.sqrt(2 * np.pi * 1e-8))


def test_sampling_distribution_marks_the_exact_value_and_the_mean(ax):
    plots.sampling_distribution([1, 2, 6], 2.5, ax=ax)
    assert [line.get_xdata()[0] for line in ax.lines] == [2.5, 3]


def test_a_diagram_joins_rims_and_its_plate_holds_only_what_it_repeats(ax):
    nodes = {r"\theta": (0, 0), "z": (1, 0), "x": (2, 0)}
    arrows = [(r"\theta", "z"), ("z", "x")]
    plots.diagram(
        nodes, arrows, observed=["x"], parameters=[r"\theta"], plates={"n": ["z", "x"]}, ax=ax
    )
    theta, z, x, plate = ax.patches
    assert not theta.get_visible()
    assert z.get_facecolor() == (1, 1, 1, 1) != x.get_facecolor()
    assert [plate.get_bbox().contains(*place) for place in nodes.values()] == [False, True, True]
    arrow = ax.texts[4]
    assert_allclose([arrow.xyann, arrow.xy], [(1 + z.radius, 0), (2 - x.radius, 0)])


def test_a_pairs_plot_draws_each_margin_under_the_frames_names(ax):
    names = ["$5 to $6", r"\frac{", "c", "d"]
    x = pd.DataFrame(em.datasets.airquality(), columns=names)
    theta = em.fit(em.models.GaussianMixture(2, missing=True), x, restarts=1, rng=0).theta
    axes = plots.mixture(theta, x[names[::-1]], ax=ax)
    assert [panel.get_xlabel() for panel in axes[-1]] == names
    assert not axes[-1, 0].xaxis.label.get_parse_math()
    offsets = axes[3, 1].lines[0].get_xydata() - theta.means[0, [1, 3]]
    precision = np.linalg.inv(theta.covariances[0][1::2, 1::2])
    assert_allclose((offsets @ precision * offsets).sum(axis=1), 1)
    ax.figure.savefig(io.BytesIO())
    two = plots.mixture(theta, x, columns=["d", "c"], ax=Figure().subplots())
    assert (two.get_xlabel(), two.get_ylabel()) == ("d", "c")


def test_bic_joins_models_that_differ_only_in_K(ax):
    kinds, x = ("full", "diag"), em.datasets.faithful()
    models = [em.models.GaussianMixture(K, covariance=kind) for kind in kinds for K in (2, 1)]
    selection = em.select(models, x, restarts=1, rng=0)
    lines, labels = plots.bic(selection, ax=ax).get_legend_handles_labels()
    assert labels == ["GaussianMixture(K)", "GaussianMixture(K, covariance='diag')"]
    bics = {result.model: result.bic for result in selection.fits}
    assert_allclose(lines[1].get_xydata(), [[1, bics[models[3]]], [2, bics[models[2]]]])


@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.parametrize("container", [pd.DataFrame, np.asarray])
def test_a_labelled_fit_is_drawn_with_or_without_its_labels(container, width, ax):
    x = pd.DataFrame(em.datasets.faithful(), columns=["length", "wait"])
    x["label"] = [1, 0, *[np.nan] * 270]
    theta = em.fit(em.models.GaussianMixture(2, labelled=True), container(x), rng=0).theta
    plots.mixture(theta, container(x.iloc[:, :width]), ax=ax)
    assert_allclose(ax.collections[0].get_offsets(), x.iloc[:, :2])


def test_a_chain_is_drawn_with_each_states_share_of_the_steps(ax):
    x = np.random.default_rng(0).normal(np.repeat([0, 20], [30, 10]))
    chain = {"initial": [0.5, 0.5], "transition": np.full((2, 2), 0.5)}
    theta = chain | {"means": [[0], [20]], "covariances": [[[1]], [[1]]]}
    for steps in [x], x, [x[:7], x[7:]]:
        ax.clear()
        plots.mixture(theta, steps, ax=ax)
        peaks = [line.get_ydata().max() * np.sqrt(2 * np.pi) for line in ax.lines[:2]]
        assert_allclose(peaks, [0.75, 0.25])


def test_a_pairs_plot_fills_axes_that_were_placed_by_hand():
    theta = {"weights": [1], "means": [np.zeros(4)], "covariances": [np.eye(4)]}
    axes = plots.mixture(theta, em.datasets.iris(), ax=Figure().add_axes((0.2, 0.3, 0.5, 0.4)))
    assert_allclose(
        [axes[-1, 0].get_position().p0, axes[0, -1].get_position().p1], [[0.2, 0.3], [0.7, 0.7]]
    )


@pytest.mark.parametrize("labelled", [False, True])
def test_columns_that_were_not_fitted_are_ignored(ax, labelled):
    x = pd.DataFrame(em.datasets.faithful(), columns=["length", "wait"])
    fitted = x.assign(label=1.0 * (x.length > 3)) if labelled else x
    theta = em.fit(em.models.GaussianMixture(2, labelled=labelled), fitted, rng=0).theta
    plots.mixture(theta, x.assign(day="Monday").iloc[:, ::-1], ax=ax)
    assert_allclose(ax.collections[0].get_offsets(), x)


def test_a_slider_takes_axes_and_leaves_dollars_as_text():
    slider = plots.Slider(lambda k: Figure((1, 1)).subplots(1, k), [1, 2], label="${} to $9")
    assert "<span>$</span>1 to <span>$</span>9</output>" in slider._repr_html_()


def test_dollars_in_a_fits_title_are_text():
    result = em.fit(em.models.Mixture(1, em.families.Categorical(["$1", "$2"])), ["$1", "$2"])
    assert "$" not in result._repr_html_().replace("<span>$</span>", "")

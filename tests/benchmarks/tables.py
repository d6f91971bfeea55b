"""Each function measures one table, and yields its heading and then its rows."""

import time
import tracemalloc
from functools import partial
from itertools import chain, product

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import emtheory as em
from emtheory import datasets
from tests.benchmarks import problems
from tests.benchmarks.problems import gaussians, model_for, sequences
from tests.search import easy as planted

# The data, their size, the steps that are timed, and the speed-up aimed at.
WORK = [
    (gaussians, (272, 2, 2), 100, 2),
    (gaussians, (1_000_000, 2, 4), 8, 8),
    (gaussians, (200_000, 10, 8), 8, 3.5),
    (gaussians, (50_000, 50, 10), 6, 1.5),
    (sequences, (1, 100_000, 2), 15, 1),
    (sequences, (1000, 100, 2), 10, 5),
]
SCALAR_CHAINS = [(sequences, (1, 100_000, 1), 15, 2), (sequences, (1000, 100, 1), 10, 4.5)]


def _name(make, size):
    form = "mixture {:,}, {}, {}" if make is gaussians else "HMM {:,} × {:,}, {}"
    return form.format(*size)


def _timed(action):
    began = time.perf_counter()
    result = action()
    return time.perf_counter() - began, result


def _ours(x, start, steps):
    return em.fit(model_for(x, start), x, init=start, max_iter=steps, tol=0)


def _a_step(runs, steps, repeats):
    """Seconds a step for each run(steps), less what is done once a fit. The runs alternate."""
    times = [
        [[_timed(partial(run, k))[0] for k in (1, 1 + steps)] for run in runs]
        for _ in range(repeats)
    ]
    return np.diff(np.min(times, axis=0))[:, 0] / steps


def steps():
    yield "Work", "emtheory, ms", "Peer, ms", "Speed-up", "Aim", "Relative difference in ℓ"
    for make, size, count, aim in WORK + SCALAR_CHAINS:
        x, start = make(*size)
        ours, peer = partial(_ours, x, start), partial(problems.peer, x, start)
        a, b = _a_step([ours, peer], count, repeats=5 if x.size > 1000 else 100)
        gap = abs(problems.peer_log_likelihood(peer(count), x) / ours(count).log_likelihood - 1)
        assert gap < 1e-9, "the two libraries did different work"
        times = f"{1e3 * a:.3g}", f"{1e3 * b:.3g}", f"{b / a:.1f}×"
        yield _name(make, size), *times, f"{aim}×", f"{gap:.0e}"


def growth():
    yield "Work", "ms a step", "Times the step at a tenth of the size", "MB beyond the data"
    for make, size, *_ in WORK[1:]:
        larger = (1, 10 * size[1], size[2]) if size[0] == 1 else (10 * size[0], *size[1:])
        runs = [partial(_ours, *make(*shape)) for shape in (size, larger)]
        small, large = _a_step(runs, 3, repeats=3)
        tracemalloc.start()
        runs[1](2)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        yield _name(make, larger), f"{1e3 * large:.0f}", f"{large / small:.1f}", f"{peak:.1f}"


def defaults():
    yield "Work", "emtheory, s", "Its ℓ", "Peer, s", "Its ℓ"
    for make, size, *_ in WORK:
        x, start = make(*size)
        _ours(x, start, 1)  # loads numba, where that is used
        a, ours = _timed(partial(em.fit, model_for(x, start), x, rng=0))
        b, peer = _timed(partial(problems.peer_by_default, x, len(start["means"])))
        assert ours.converged
        theirs = problems.peer_log_likelihood(peer, x)
        yield (
            _name(make, size),
            f"{a:.2f}",
            f"{ours.log_likelihood:,.1f}",
            f"{b:.2f}",
            f"{theirs:,.1f}",
        )


def small():
    """The best is the highest top that either library found. Where that is a spike, none counts."""
    yield "Library", "Runs that reach the best", "Mean time, ms"
    sets = [datasets.faithful(), datasets.faithful()[:, 1:], datasets.galaxies()[:, None]]
    sets += [datasets.iris(), datasets.geyser()[:, None], datasets.airquality()[:, 2:]]
    sets += [datasets.nile()[:, None], datasets.wine()[:, [0, 6, 9]]]
    hits, times = [], []
    for x, K in product(sets, (2, 3, 4)):
        ours = [_timed(partial(em.fit, em.models.GaussianMixture(K), x, rng=s)) for s in range(10)]
        theirs = [_timed(partial(problems.peer_with_restarts, x, K, s)) for s in range(10)]
        times.append([[seconds for seconds, _ in runs] for runs in (ours, theirs)])
        # Theirs stops early, so it is taken on to its own top before it is judged.
        ends = [[fit for _, fit in ours], [problems.polished(other, x) for _, other in theirs]]
        best = max((f for f in chain(*ends) if f.converged), key=lambda f: f.log_likelihood)
        if not best.spike:
            hits.append(
                [
                    [f.log_likelihood > best.log_likelihood - 1e-3 and f.converged for f in fits]
                    for fits in ends
                ]
            )
    for i, name in enumerate(["emtheory", "scikit-learn, `n_init=10`"]):
        share, mean = np.mean(hits, axis=(0, 2))[i], np.mean(times, axis=(0, 2))[i]
        yield name, f"{share:.0%} of {10 * len(hits)}", f"{1e3 * mean:.0f}"


def easy():
    """On seeds that neither the suite nor `make thorough` uses."""
    yield "Problems", "Missed by over half a nat", "Median time, s", "Total time, s"
    missed, times = 0, []
    for seed in range(20_000, 20_200):
        problem = planted.easy(seed)
        seconds, result = _timed(partial(problem.fit, rng=seed))
        missed += planted.shortfall(problem, result) > 0.5
        times.append(seconds)
    yield str(len(times)), str(missed), f"{np.median(times):.2f}", f"{sum(times):.0f}"


def crowded():
    """Three groups and too many components, where nothing converges quickly."""
    yield "Work", "Default, s", "Its ℓ", "`algorithm=em.EM()`, s", "Its ℓ"
    for n, d, K in (300, 1, 6), (5000, 2, 6), (50_000, 2, 5):
        fit = partial(em.fit, em.models.GaussianMixture(K), gaussians(n, d, 3)[0], rng=0)
        found = [_timed(partial(fit, algorithm=algorithm)) for algorithm in (None, em.EM())]
        cells = ((f"{seconds:.1f}", f"{result.log_likelihood:,.1f}") for seconds, result in found)
        yield _name(gaussians, (n, d, K)), *chain(*cells)


def errors():
    yield "Work", "Rows", "Parameters", "Seconds"
    votes = np.genfromtxt("tests/reference/data/election.csv", delimiter=",", skip_header=1)
    classes = em.models.Mixture(3, em.families.Categorical([1, 2, 3, 4]), missing=True)
    for name, model, x in (
        ("three latent classes of voters, with gaps", classes, votes),
        ("mixture 5,000, 17, 6", em.models.GaussianMixture(6), gaussians(5000, 17, 6)[0]),
    ):
        result = em.fit(model, x, rng=0)
        seconds, found = _timed(partial(em.standard_errors, model, result.theta, x, progress=False))
        assert np.isfinite(found.weights).all()
        yield name, f"{len(x):,}", f"{result.n_parameters:,}", f"{seconds:.1f}"


def online():
    yield "Algorithm", "Passes that update θ", "Seconds", "Nats a row short of the maximum"
    x, start = gaussians(1_000_000, 2, 4)
    fit = partial(em.fit, model_for(x, start), x, init=start, rng=0)
    runs = [
        ("`EM`, to convergence", None, {}),
        ("`SQUAREM`, to convergence", None, {"algorithm": em.SQUAREM()}),
        ("`Anderson`, to convergence", None, {"algorithm": em.Anderson()}),
        ("`EM`", 2, {"max_iter": 2, "tol": 0}),
        ("`OnlineEM`", 2, {"algorithm": em.OnlineEM()}),
    ]
    found = [_timed(partial(fit, **options)) for *_, options in runs]
    best = max(result.log_likelihood for _, result in found)
    for (name, passes, _), (seconds, result) in zip(runs, found):
        short = (best - result.log_likelihood) / len(x)
        yield name, f"{passes or result.evaluations}", f"{seconds:.1f}", f"{short:.6f}"


def dask():
    yield "Work", "Blocks", "In memory, ms a step", "Two workers, ms a step"
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster):
        for size, blocks in (
            ((100_000, 2, 4), 8),
            ((2_000_000, 10, 8), 8),
            ((2_000_000, 10, 8), 400),
        ):
            x, start = gaussians(*size)
            spread = da.from_array(x, chunks=(len(x) // blocks, -1)).persist()
            a, b = _a_step([partial(_ours, data, start) for data in (x, spread)], 4, repeats=3)
            yield _name(gaussians, size), f"{blocks}", f"{1e3 * a:.0f}", f"{1e3 * b:.0f}"

"""Hidden Markov models: a mixture whose labels form a Markov chain."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Latent, Rng, Theta
from emtheory._data.arrays import whole
from emtheory._data.sequences import (
    all_steps,
    as_sequences,
    firsts,
    join,
    lengths_of,
    split,
    starts,
    sum_each,
    warn_of_single_steps,
)
from emtheory._fast.forward_backward import Chain, compiled_sweep
from emtheory.constraints import Constraint, Simplex
from emtheory.derivation.axes import Axes
from emtheory.derivation.inputs import checks_inputs
from emtheory.derivation.model import E_STEP
from emtheory.derivation.shortcuts import defines, only_if, replaces
from emtheory.distributions import Distribution, MarkovChain
from emtheory.distributions.markov import expected_path_weights, log_weights, path_weights
from emtheory.families import Gaussian, Poisson, blanks
from emtheory.families.covariance_prior import CovariancePrior
from emtheory.models.composed import Composed
from emtheory.models.forecast import ChainForecast
from emtheory.models.table import Table
from emtheory.statistics import Moments, Statistics, total


@checks_inputs
@dataclass(frozen=True, repr=False)
class HMM(Composed):
    """A Markov chain of K states, where state k emits a row from component k of a family.

    θ is ``initial`` (K,), ``transition`` (K, K) with rows that sum to 1, and the family's
    parameters. A unit is a sequence: ``x`` is (sequences, T, d), or a list of (Tᵢ, d) or (Tᵢ,)
    arrays, so pass one sequence as ``[x]``. The posterior's ``probs`` smooth, and its ``mode()``
    is the Viterbi path. `fit` sorts the states in the family's order, and BIC counts the time steps
    at which something was seen.

    Parameters
    ----------
    K : int
        The number of states, up to 1,000.
    family : Family
    missing : bool
        As for `Mixture`. A step at which nothing was seen keeps its place in time.

    Examples
    --------
    >>> model = em.models.HMM(2, em.families.Gaussian(), missing=True)
    >>> ozone = np.log(em.datasets.airquality()[:, 0])
    >>> print(em.fit(model, [ozone], rng=0).theta.means.ravel().round(2))
    [2.89 4.15]
    """

    units = "sequences"
    _noun = "state"

    @property
    def constraints(self) -> Mapping[str, Constraint]:
        return {"initial": Simplex(), "transition": Simplex(), **self.family.constraints}

    @property
    def axes(self) -> Axes:
        of_chain = {"initial": ("component",), "transition": ("component", "component")}
        return {**of_chain, **self._family_axes()}

    def _log_weights(self, theta: Params, x: Data) -> tuple[Array, Array]:
        evidence = blanks.log_densities(self.family, theta, all_steps(x))
        return log_weights(theta.initial, theta.transition, evidence, lengths_of(x))

    def log_joint(self, theta: Params, x: Data, z: Latent) -> Array:
        return path_weights(*self._log_weights(theta, x), z)

    def log_likelihood(self, theta: Params, x: Data) -> Array:
        return Chain(*self._log_weights(theta, x), lengths_of(x)).log_normalizers

    def posterior(self, theta: Params, x: Data) -> MarkovChain:
        evidence = blanks.log_densities(self.family, theta, all_steps(x)).T
        return MarkovChain(theta.initial, theta.transition, split(evidence, lengths_of(x)))

    def statistics(self, x: Data, z: Latent) -> Mapping[str, Any]:
        self._require_plain_statistics()
        pairs = zip(x, z)
        emitted = [self._emitted(None, [steps], np.eye(self.K)[path]) for steps, path in pairs]
        return self._moves(z) | {name: _stack([s[name] for s in emitted]) for name in emitted[0]}

    def _moves(self, z: Latent) -> dict[str, Any]:
        labels = [np.eye(self.K)[path] for path in z]
        return {
            "first": np.array([r[0] for r in labels]),
            "moves": np.array([r[:-1].T @ r[1:] for r in labels]),
        }

    def _emitted(self, theta: Params | None, x: Data, r: Array) -> Mapping[str, Any]:
        return self.family.summed_statistics(theta, *blanks.counted(self.family, all_steps(x), r))

    def _latent_maximum(self, theta: Theta, s: Any) -> Mapping[str, Array]:
        """Chapter 16, "The Baum-Welch update": the initial and transition probabilities."""
        leaving = s["moves"].sum(axis=1, keepdims=True)
        # Q does not depend on the row of a state that is never left, so that row stays.
        seen = leaving > 1e-290
        transition = np.where(seen, s["moves"] / np.where(seen, leaving, 1), theta["transition"])
        return {"initial": s["first"] / s["first"].sum(), "transition": transition}

    def latent_prior(self, theta: Params, x: Data) -> MarkovChain:
        lengths = lengths_of(x)
        no_evidence = split(np.zeros((lengths.sum(), self.K)), lengths)
        return MarkovChain(theta.initial, theta.transition, no_evidence)

    def _draw(self, theta: Params, x: Data, z: Latent, rng: Rng) -> Data:
        new = self._emit(theta, all_steps(x), join(z)[0], rng)
        return split(new.reshape(-1, *x[0].shape[1:]), lengths_of(x))

    def fill(self, theta: Params, x: Data, rng: Rng) -> Data:
        new = self._filled(theta, all_steps(x), join(self.posterior(theta, x).sample(rng))[0], rng)
        return split(new.reshape(-1, *x[0].shape[1:]), lengths_of(x))

    def forecast(self, theta: Params, x: Data, steps: int) -> ChainForecast:
        """What the next ``steps`` steps of each sequence will be, given all that was seen of it."""
        now = np.array([p[-1] for p in self.posterior(theta, x).filtered])
        return ChainForecast(self, theta, now, whole("steps", steps), x[0].shape[1:])

    # Short cuts. Forward-backward gives every expectation without a sum over paths.

    def _expected(self, theta: Params | None, x: Data, chain: Chain, weights: Array) -> Statistics:
        r = chain.marginals * np.repeat(weights, chain.lengths)
        counts = {"first": chain.marginals[:, chain.starts].T, "moves": chain.transitions}
        return Statistics({**total(counts, weights), **self._emitted(theta, x, r.T)})

    @replaces("log_joint")
    def expected_log_joint(self, theta: Params, x: Data, q: Distribution) -> Array:
        if not isinstance(q, MarkovChain):
            return super().expected_log_joint(theta, x, q)
        return expected_path_weights(*self._log_weights(theta, x), q.chain)

    @replaces("statistics")
    def expected_statistics(self, x: Data, q: Distribution, weights: Array) -> Mapping[str, Any]:
        self._require_plain_statistics()
        if not isinstance(q, MarkovChain):
            return super().expected_statistics(x, q, weights)
        return self._expected(None, x, q.chain, weights)

    @replaces("statistics", "expected_statistics")
    def statistics_given(
        self, theta: Params, x: Data, q: Distribution, weights: Array
    ) -> Mapping[str, Any]:
        if isinstance(q, MarkovChain):
            return self._expected(theta, x, q.chain, weights)
        lengths = lengths_of(x)
        r = np.zeros((lengths.sum(), self.K))
        for w, z in q.nodes():
            r[np.arange(len(r)), join(z)[0]] += np.repeat(w * weights, lengths)
        return {**total(q.expect(self._moves), weights), **self._emitted(theta, x, r)}

    @replaces("log_joint", "statistics", "expected_statistics", "statistics_given", "constraints")
    @only_if(lambda self: defines(self.family, "expected_score"))
    def expected_score(self, theta: Params, s: Any) -> Theta:
        return self._score(theta, s, initial=s["first"], transition=s["moves"])

    @replaces(*E_STEP)
    def e_step(self, theta: Params, x: Data, weights: Array) -> tuple[float, Mapping[str, Any]]:
        lengths = lengths_of(x)
        log_transition, evidence = self._log_weights(theta, x)
        found = compiled_sweep(theta.transition, evidence, lengths, weights)
        if found is not None:
            ell, moves, r = found
            if ell == -np.inf:
                return ell, {}
            first = r[:, starts(lengths)].sum(axis=1)
            return ell, {"first": first, "moves": moves, **self._emitted(theta, x, r.T)}
        chain = Chain(log_transition, evidence, lengths)
        return float(weights @ chain.log_normalizers), self._expected(theta, x, chain, weights)

    # Data, starts and messages.

    def prepare(self, x: Data) -> Data:
        return as_sequences(x, self._steps, "an HMM", scalars=self.family.columns == 1)

    def _steps(self, x: Data) -> Array:
        table = self._table(x)
        return table[:, 0] if self.family.columns == 1 else table

    def _rows(self, x: Data) -> Array:
        return all_steps(x)

    def table(self, x: Data, weights: Array) -> Table:
        lengths = lengths_of(x)
        return Table(all_steps(x), np.repeat(weights, lengths), first=firsts(lengths))

    def start_of_z(self, table: Table, z: Array, rng: Rng) -> Mapping[str, Array]:
        one_row = table.weights.min()
        shares = table.counts(z, self.K) + one_row
        shares /= shares.sum()
        moves = table.moves(z, self.K)[1] + one_row * (shares + 1 / self.K)
        # Where states overlap, a grouping changes state more often than the chain does.
        stay = rng.choice([0, 0.5, 0.8])
        transition = stay * np.eye(self.K) + (1 - stay) * moves / moves.sum(axis=1, keepdims=True)
        return {"initial": np.full(self.K, 1 / self.K), "transition": transition}

    @replaces(*E_STEP, "e_step")
    def _occupancy(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> Array:
        _, s = self.e_step(theta, x, weights)
        return s["first"] + s["moves"].sum(axis=0)

    def count_observations(self, x: Data) -> Array:
        lengths = lengths_of(x)
        if not self.missing:
            return lengths
        return sum_each(self.family.support.seen(all_steps(x)).astype(int), lengths)

    def refuse_unfittable(self, x: Data, columns: Sequence | None) -> None:
        super().refuse_unfittable(x, columns)
        warn_of_single_steps(x)

    def _chances(self, theta: Theta) -> Array:
        into = np.asarray(theta["transition"]) * (1 - np.eye(self.K))
        return theta["initial"] + into.sum(axis=0)

    def degenerate(self, theta: Theta, x: Data) -> str | None:
        return self._collapsed(Params(theta), all_steps(x[:200]), "the chain never enters it")

    def remark_on_fit(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> list[str]:
        remarks = super().remark_on_fit(theta, x, weights, held)
        if len(x) == 1 and np.isnan(held["initial"]).sum() > 1:
            remarks.append(
                "With one sequence, `initial` rests on one step. To start a new sequence from the "
                "stationary distribution, use theta.replace(initial=p), where p = p @ transition."
            )
        return remarks


@dataclass(frozen=True, repr=False)
class GaussianHMM(HMM):
    """`HMM` with the family `Gaussian`, whose keywords it also takes.

    θ is ``initial`` (K,), ``transition`` (K, K), ``means`` (K, d) and ``covariances`` (K, d, d).

    Examples
    --------
    >>> result = em.fit(em.models.GaussianHMM(2), [em.datasets.nile()], rng=0)
    >>> print(result.theta.means.ravel().round())
    [ 851. 1097.]
    """

    family: Any = field(init=False, compare=False)
    _: KW_ONLY
    covariance: str = "full"
    prior: CovariancePrior | None = None
    floor: float = 0.0

    def __post_init__(self) -> None:
        family = Gaussian(covariance=self.covariance, prior=self.prior, floor=self.floor)
        object.__setattr__(self, "family", family)
        super().__post_init__()


@dataclass(frozen=True, repr=False)
class PoissonHMM(HMM):
    """`HMM` with the family `Poisson`.

    θ is ``initial`` (K,), ``transition`` (K, K) and ``rates`` (K,). ``x`` is (sequences, T), or a
    list of (Tᵢ,) arrays.

    Examples
    --------
    >>> result = em.fit(em.models.PoissonHMM(2), [em.datasets.earthquakes()], rng=0)
    >>> print(result.theta.rates.round(1))
    [15.4 26. ]
    """

    family: Any = field(default_factory=Poisson, init=False, compare=False)


def _stack(values: list[Any]) -> Any:
    if not isinstance(values[0], Moments):
        return np.array(values)
    return Moments.from_parts(
        np.array([m.weight for m in values]),
        np.array([m.mean for m in values]),
        np.array([m.covariance for m in values]),
    )

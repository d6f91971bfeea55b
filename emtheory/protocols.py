"""What a model or a family may add to its base class.

There is nothing to inherit or register. Write a method with one of these names, and it is used.
Each may be written without the others of its protocol.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from emtheory._base.params import Params
from emtheory._base.types import Array, Data, Rng, Theta
from emtheory.distributions import Distribution
from emtheory.statistics import Statistics


class Spike(str):
    """A remark that part of θ rests on too few rows to be trusted. It sets `Fit.spike`."""


class Empty(str):
    """Words about ``components`` that have no rows, though they might have had some."""

    components: Sequence[int] = ()

    def about(self, components: Sequence[int]) -> "Empty":
        self.components = components
        return self


class Symmetry(Protocol):
    """For a model whose ℓ is the same at several θ. If only the order of components is free,
    naming an axis ``"component"`` in ``axes`` is enough."""

    def relabelling(self, theta: Params) -> Callable[[Params], Theta]:
        """The symmetry that takes this θ to a standard form, as a function."""

    def matched_to(self, theta: Params, reference: Params, x: Data) -> Theta:
        """θ under the symmetry that brings it nearest to ``reference``, for the bootstrap.

        Without it, components take the order in which their posterior ``probs`` agree best on x.
        """

    def flat_directions(self, theta: Params) -> Sequence[Theta]:
        """Changes of θ along which ℓ is flat for any data. Each is one parameter fewer in BIC."""


class Advice(Protocol):
    """For a model that can say what is wrong, before a fit or after it."""

    def refuse_unfittable(self, x: Data, columns: Sequence | None) -> None:
        """Raise a ValueError if ℓ has no maximum for x. ``columns`` are a frame's names.

        It is skipped if `fix` holds a variance, unless it takes ``held``, the values `fix` got.
        """

    def remark_on_fit(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> str | Sequence[str]:
        """What `fit` should add to its message, if θ has not collapsed. A remark may be a `Spike`.

        ``held`` is shaped like θ, with NaN at the entries that `fix` has left free. If the data are
        on disk or on Dask, ``x`` is only their first rows.
        """


class Comparable(Protocol):
    """For a model or a family, so that `select` and the ratio test can refuse unlike ℓ."""

    #: ``"density"`` or ``"mass"``, if ℓ is that of every column of x.
    measure: str

    def measures(self, columns: Sequence) -> Sequence[str]:
        """The same for each column, with ``"given"`` for one that ℓ does not describe.

        ``columns`` are names or positions. Two models can be compared if their words agree.
        """


class Batches(Protocol):
    """For a mixture that can take a step from many starts at once, which speeds up the search."""

    def batch_step(self, thetas: Params, x: Data, weights: Array) -> tuple[Array, Params]:
        """ℓ at each start of a batch (NaN if it will collapse), and the batch a step later.

        A batch is several θ, joined along the first axis of every parameter.
        """


class Accelerated(Protocol):
    """For a model that has a quicker way to the top than EM's."""

    def accelerated_step(
        self, theta: Params, x: Data, weights: Array, held: Mapping[str, Array]
    ) -> Theta:
        """A whole step that never lowers the objective. ``held`` is as for `remark_on_fit`.

        `Anderson`, and so the default `fit`, builds on it in place of EM's step.
        """


class Fixable(Protocol):
    """For an `ExponentialFamily` or a family. Without it, `fix` has a numerical M-step."""

    def maximize_free(self, theta: Params, s: Statistics, held: Mapping[str, Array]) -> Theta:
        """``maximize``, which it `replaces`, over the entries at which ``held`` is NaN.

        What it returns for a held entry is overwritten, and the free part of a simplex is rescaled.
        """

    def pinned_entries(self, theta: Params) -> Mapping[str, Array]:
        """Masks of the entries that no M-step can move, because their noise has a variance of 0.

        If `fix` holds such a variance, each step ends by maximising ℓ itself over these.
        """


class Scored(Protocol):
    """For an `ExponentialFamily` or a family. It makes standard errors far quicker."""

    def expected_score(self, theta: Params, s: Statistics) -> Theta:
        """The slope of E_q log p(x, z) in each entry of θ, from the summed statistics.

        With the statistics of θ's own posterior it is the score, by Fisher's identity. It
        `replaces` ``statistics``, and ``log_joint`` or ``log_density``. Differentiate as if every
        entry were free, and leave the prior out.
        """


class Imputable(Protocol):
    """For a model whose z is not simply x with its gaps filled."""

    def fill(self, theta: Params, x: Data, rng: Rng) -> Data:
        """x with its gaps drawn from their posterior, for `impute`."""


class FurtherLatents(Protocol):
    """For an `ExponentialFamily` with latents besides z, such as the gaps of a row."""

    def statistics_given(
        self, theta: Params, x: Data, q: Distribution, weights: Array
    ) -> Mapping[str, Any]:
        """``expected_statistics``, with those latents averaged over at this θ."""


class FamilySymmetry(Protocol):
    """For a family whose components should not be sorted by their first parameter."""

    def sort_keys(self, theta: Params) -> Array:
        """Shape (K, any). `fit` sorts the components by the first column, then by the next."""


class FamilyAdvice(Protocol):
    """`Advice`, for a family."""

    def refuse_unfittable(self, x: Array, K: int, columns: Sequence) -> None:
        """Raise a ValueError if ℓ has no maximum for x. ``columns`` are names or positions."""

    def remark_on(self, theta: Params) -> str:
        """What `fit` should add to its message."""

    def least_rows(self, d: int) -> int:
        """A component on fewer rows than this may be a spike, and `fit` says so."""


class FamilyPredictions(Protocol):
    """For a family in `impute` and in forecasts."""

    def fill(self, theta: Params, x: Array, z: Array, rng: Rng) -> Array:
        """x with its gaps drawn from component z. Without it, columns are drawn independently."""

    def moments(self, theta: Params) -> tuple[Array, Array]:
        """Each component's mean and variance in each column, both (K, d)."""


class FamilySpeed(Protocol):
    """For a family that can make a `Mixture` quicker."""

    #: Set this if the components share nothing, so that many starts can be stepped as one mixture.
    separable: bool

    def mixture_e_step(
        self, theta: Params, x: Array, weights: Array
    ) -> tuple[float, Mapping[str, Any]]:
        """A mixture's whole ``e_step``, for rows with no gaps or labels.

        Its statistics include ``"members"``, the sum of each component's responsibilities.
        """


#: The name of every method above.
OPTIONAL = frozenset(
    name
    for protocol in (
        *(Symmetry, Advice, Batches, Accelerated, Fixable, Scored, Imputable, FurtherLatents),
        *(Comparable, FamilySymmetry, FamilyAdvice, FamilyPredictions, FamilySpeed),
    )
    for name in vars(protocol)
    if not name.startswith("_")
)

"""A model as a scikit-learn estimator. It needs the ``sklearn`` extra."""

from collections.abc import Iterator
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np

from emtheory._base.calls import arguments
from emtheory._base.errors import MissingMethod
from emtheory._base.params import with_columns
from emtheory._base.types import Array, Data, Latent, Rng
from emtheory._data.arrays import names, take, whole
from emtheory.derivation.inputs import checked_inputs
from emtheory.derivation.model import Model, require_model
from emtheory.families import Family
from emtheory.fitting.fit import fit
from emtheory.fitting.fix import unfixed
from emtheory.models import MissingNormal

try:
    from sklearn.base import BaseEstimator, DensityMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("emtheory.sklearn needs scikit-learn 1.6 or later") from error

__all__ = ["Estimator"]


class Estimator(DensityMixin, BaseEstimator):
    """Any model whose units are rows, for use in a ``Pipeline`` or a ``GridSearchCV``.

    A grid may name the model's own arguments, as in ``model__K`` or ``model__family__df``.

    With a `GaussianMixture` it passes scikit-learn's estimator checks, except for
    ``check_sample_weight_equivalence_on_dense_data``. That one has more columns than rows, so ℓ
    has no maximum; with a ``floor``, it has many, and shuffled rows may lead to another. Models of
    counts or answers rightly refuse the checks' real numbers.

    Parameters
    ----------
    model : Model
    random_state : int, RandomState or Generator, optional

    Attributes
    ----------
    result_ : Fit
        What `fit` returned, without its path.

    Examples
    --------
    >>> from emtheory.sklearn import Estimator
    >>> x = em.datasets.faithful()
    >>> print(Estimator(em.models.GaussianMixture(2), random_state=0).fit(x).predict(x[:4]))
    [1 0 1 0]
    """

    def __init__(self, model: Model, random_state: Any = None) -> None:
        self.model = model
        self.random_state = random_state

    def fit(self, X: Data, y: Any = None, sample_weight: Any = None) -> "Estimator":
        """The default `fit`. ``y`` is ignored, and weights are frequencies."""
        require_model(self.model)
        units = self.model.units
        if units != "rows":
            raise TypeError(f"the units of {self.model!r} are {units}, not rows; use em.fit")
        columns = names(X)
        X = self._checked(X, reset=True, ensure_min_samples=2)
        rng = self._rng()
        result = fit(self.model, X, sample_weight=sample_weight, keep_path=False, rng=rng)
        self.result_ = replace(result, theta=with_columns(result.theta, columns))
        self._like = _without_gaps(self.model.prepare(X), rng)
        return self

    def predict(self, X: Data) -> Array:
        """The most probable z for each row, such as its component."""
        return self._of_posterior(X, "mode")()

    def predict_proba(self, X: Data) -> Array:
        """The posterior's ``probs``, such as the responsibilities."""
        return self._of_posterior(X, "probs")

    def score_samples(self, X: Data) -> Array:
        """log p(x) for each row."""
        X = self._checked(X)
        model = self.result_.model
        return model.log_likelihood(*checked_inputs(model, self.result_.theta, X))

    def score(self, X: Data, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(np.average(self.score_samples(X), weights=sample_weight))

    def sample(self, n_samples: int = 1) -> tuple[Data, Latent]:
        """New rows and their latents. Any covariates come from up to 1,000 of the fitted rows."""
        check_is_fitted(self)
        rng = self._rng()
        like = take(self._like, rng.integers(len(self._like), size=whole("n_samples", n_samples)))
        x, z = self.result_.model.simulate(self.result_.theta, like, rng)
        return np.reshape(x, (n_samples, -1)), z

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The estimator's parameters and, if ``deep``, the model's arguments."""
        return super().get_params(deep) | dict(_nested(self.model, "model") if deep else ())

    def set_params(self, **params: Any) -> "Estimator":
        """Models are immutable, so a change to an argument makes a new model."""
        nested = sorted(name for name in params if name.startswith("model__"))
        super().set_params(**{name: params[name] for name in params if name not in nested})
        for name in nested:
            self.model = _changed(self.model, name.split("__")[1:], params[name])
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        model = unfixed(self.model)
        # A reader's own model is left to speak for itself.
        own = isinstance(model, MissingNormal) or not is_dataclass(model)
        labelled = getattr(model, "labelled", False)
        tags.input_tags.allow_nan = getattr(model, "missing", own) or labelled
        return tags

    def _checked(self, X: Data, reset: bool = False, **options: Any) -> Array:
        if not reset:
            check_is_fitted(self)
        family: Any = getattr(self.model, "family", None)
        texts = isinstance(family, Family) and any(
            map(family.support.texts, range(family.columns or 1))
        )
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        options |= {"dtype": object if texts else "numeric", "ensure_all_finite": finite}
        return np.asarray(validate_data(self, X, reset=reset, **options))

    def _rng(self) -> Rng:
        if isinstance(self.random_state, np.random.Generator | int):
            return np.random.default_rng(self.random_state)
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))

    def _of_posterior(self, X: Data, name: str) -> Any:
        X = self._checked(X)
        q = self.result_.posterior(X)
        if not hasattr(q, name):
            raise MissingMethod(
                f"the posterior of {self.model!r} is a {type(q).__name__}, which has no `{name}`; "
                "use result_.posterior(X)"
            )
        return getattr(q, name)


def _without_gaps(x: Array, rng: Rng) -> Array:
    """Some rows for `simulate` to imitate. It would copy their gaps."""
    rows = x[rng.permutation(len(x))[:1000]]
    if x.dtype.kind != "f":
        return rows
    first = np.take_along_axis(x, np.isnan(x).argmin(axis=0, keepdims=True), axis=0)
    return np.where(np.isnan(rows), first, rows)


def _nested(thing: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if isinstance(thing, Model | Family):
        for name, value in arguments(thing)[1].items():
            yield f"{prefix}__{name}", value
            yield from _nested(value, f"{prefix}__{name}")


def _changed(thing: Any, path: list[str], value: Any) -> Any:
    given, named = arguments(thing)
    name, *rest = path
    if name not in named:
        raise ValueError(f"{thing!r} has no argument {name!r}; it has {list(named)}")
    named[name] = _changed(named[name], rest, value) if rest else value
    return type(thing)(*given, **named)

"""A model as a scikit-learn estimator. It needs the ``sklearn`` extra."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from emtheory._base.calls import arguments
from emtheory._base.errors import MissingMethod
from emtheory._base.types import Array, Data, Latent, Rng
from emtheory._data.arrays import as_floats, as_frame, as_weights, matched, names, take, whole
from emtheory._data.frames import chosen, with_inserted
from emtheory.derivation.inputs import checked_inputs
from emtheory.derivation.model import Model, require_model
from emtheory.derivation.units import Units
from emtheory.families import Family, Independent
from emtheory.fitting.fit import fit
from emtheory.fitting.fix import unfixed
from emtheory.models import CensoredNormal, FactorAnalysis, MissingNormal, ProbabilisticPCA
from emtheory.statistics import scale
from emtheory.supports import Bits, Counts, Response

try:
    from sklearn.base import (
        BaseEstimator,
        ClassNamePrefixFeaturesOutMixin,
        DensityMixin,
        TransformerMixin,
    )
    from sklearn.utils import check_random_state
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("emtheory.sklearn needs scikit-learn 1.6 or later") from error

__all__ = ["Estimator"]

_CONTINUOUS = CensoredNormal, FactorAnalysis, MissingNormal, ProbabilisticPCA
_KEPT_ROWS = 1000


def _posterior_has(name: str) -> Callable[["Estimator"], bool]:
    def check(estimator: "Estimator") -> bool:
        if not estimator.__sklearn_is_fitted__():  # there is no posterior to ask yet
            return not isinstance(unfixed(estimator.model), _CONTINUOUS)
        return hasattr(estimator.result_.posterior(estimator._one_row), name)

    return check


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, BaseEstimator):
    """Any model whose units are rows, for use in a ``Pipeline`` or a ``GridSearchCV``.

    ``X`` is read as `emtheory.fit` reads it, and a frame's columns are matched by name. A grid may
    name the model's own arguments, as in ``model__K`` or ``model__family__df``. It has `predict`
    and `predict_proba` only if the model's posterior has a ``mode`` and ``probs``.

    For a `Regression` family, ``y`` is the response; for `CensoredNormal`, two columns of values
    and statuses. If `fit` was given it, the other methods need it too, since z depends on it.
    Without ``y``, the response is in ``X``. Other models ignore ``y``.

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

    _response: int | None = None  # the column at which y joins X, if it was fitted
    _columns: tuple | None = None  # of X
    _chances: Array | None = None  # of the rows that `sample` imitates

    def __init__(self, model: Model, random_state: Any = None) -> None:
        self.model = model
        self.random_state = random_state

    def fit(self, X: Data, y: Any = None, sample_weight: Any = None) -> "Estimator":
        """The default `fit`. Weights are frequencies. If it fails, the estimator is not fitted."""
        self.__dict__.pop("result_", None)
        require_model(self.model)
        if self.model.units != "rows":
            raise TypeError(
                f"the units of {self.model!r} are {self.model.units}, not rows; use em.fit"
            )
        self._response = None if y is None else _place_of_response(unfixed(self.model))
        self._columns = names(X)
        x = self._with_response(self._validated(X, reset=True, ensure_min_samples=2), y)
        rng = self._rng()
        result = fit(self.model, x, sample_weight=sample_weight, keep_path=False, rng=rng)
        self._like, self._chances = _rows_to_imitate(Units(self.model, x, sample_weight), rng)
        self.result_ = result
        return self

    @available_if(_posterior_has("mode"))
    def predict(self, X: Data, y: Any = None) -> Array:
        """The most probable z for each row, such as its component."""
        return self._posterior(X, y).mode()

    @available_if(_posterior_has("mode"))
    def fit_predict(self, X: Data, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, and then `predict` for the same rows."""
        return self.fit(X, y, sample_weight).predict(X, y)

    @available_if(_posterior_has("probs"))
    def predict_proba(self, X: Data, y: Any = None) -> Array:
        """The posterior's ``probs``, such as the responsibilities."""
        return self._posterior(X, y).probs

    def transform(self, X: Data, y: Any = None) -> Array:
        """The posterior's ``probs`` or else its ``mean``, such as factor scores or imputations."""
        return _features(self._posterior(X, y))

    def fit_transform(self, X: Data, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, and then `transform` for the same rows."""
        return self.fit(X, y, sample_weight).transform(X, y)

    def score_samples(self, X: Data, y: Any = None) -> Array:
        """log p(x) for each row."""
        x = self._new_rows(X, y)
        model = self.result_.model
        return model.log_likelihood(*checked_inputs(model, self.result_.theta, x))

    def score(self, X: Data, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`."""
        scores = self.score_samples(X, y)
        if sample_weight is None:
            return float(np.mean(scores))
        weights = as_weights(sample_weight, len(scores))
        return float(scale(scores, weights).sum() / weights.sum())

    def sample(self, n_samples: int = 1) -> tuple[Data, Latent]:
        """New rows, with any response among their columns, and their latents.

        Any covariates are drawn by weight from up to 1,000 of the fitted rows.
        """
        check_is_fitted(self)
        rng = self._rng()
        rows = rng.choice(len(self._like), whole("n_samples", n_samples), p=self._chances)
        x, z = self.result_.model.simulate(self.result_.theta, take(self._like, rows), rng)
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

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        model, takes = unfixed(self.model), tags.input_tags
        # A reader's own model is left to speak for itself.
        own = isinstance(model, MissingNormal) or not type(model).__module__.startswith("emtheory.")
        takes.allow_nan = getattr(model, "missing", own) or getattr(model, "labelled", False)
        family = getattr(model, "family", None)
        if isinstance(family, Family):
            takes.string = any(map(family.support.texts, range(family.columns or 1)))
            takes.positive_only = isinstance(family.support, Bits | Counts)
        return tags

    @property
    def _one_row(self) -> Data:
        return take(self._like, np.array([0]))

    @property
    def _n_features_out(self) -> int:
        return _features(self.result_.posterior(self._one_row)).shape[1]

    def _validated(self, X: Data, **options: Any) -> Data:
        """X as it came, since scikit-learn's conversion loses masks, categories and names."""
        if np.ma.isMaskedArray(X) or isinstance(X, list | tuple) or as_frame(X) is not None:
            return validate_data(self, X, skip_check_array=True, **options)
        takes = self.__sklearn_tags__().input_tags
        options["dtype"] = object if takes.string else "numeric"
        validate_data(self, X, ensure_all_finite=not takes.allow_nan, **options)
        return X if hasattr(X, "shape") else np.asarray(X)

    def _with_response(self, X: Data, y: Any) -> Data:
        if self._response is None:
            return X
        if y is None:
            raise ValueError("this estimator was fitted with a response, so pass y as well as X")
        response = as_floats(y, "y")
        if len(response) != len(X):
            raise ValueError(f"y has {len(response)} rows, but X has {len(X)}")
        response = response.reshape(len(X), -1)
        width = 2 if isinstance(unfixed(self.model), CensoredNormal) else 1
        if response.shape[1] != width:
            raise ValueError(f"the response y must have shape (n, {width}), not {np.shape(y)}")
        return with_inserted(X, self._response, dict(zip(["y", "status"], response.T)))

    def _new_rows(self, X: Data, y: Any) -> Data:
        check_is_fitted(self)
        X = matched(chosen(X, self._columns), self._columns)
        return self._with_response(self._validated(X, reset=False), y)

    def _posterior(self, X: Data, y: Any) -> Any:
        x = self._new_rows(X, y)
        return self.result_.posterior(x)

    def _rng(self) -> Rng:
        if isinstance(self.random_state, np.random.Generator | int):
            return np.random.default_rng(self.random_state)
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))


def _place_of_response(model: Model) -> int | None:
    family = getattr(model, "family", None)
    if isinstance(family, Independent):
        places = (p.at.start for p in family.layout if isinstance(p.family.support, Response))
        return next(places, None)
    regresses = isinstance(getattr(family, "support", None), Response)
    return 0 if regresses or isinstance(model, CensoredNormal) else None


def _features(q: Any) -> Array:
    values = getattr(q, "probs", getattr(q, "mean", None))
    if values is None:
        raise MissingMethod(f"a {type(q).__name__} has no `probs` or `mean`; use result_.posterior")
    return np.reshape(values, (len(values), -1))


def _rows_to_imitate(units: Units, rng: Rng) -> tuple[Data, Array | None]:
    """Some rows for `simulate`, and their chances. It would copy their gaps, so they have none."""
    x, chances = units.x, units.weights / units.weights.sum()
    few = len(x) <= _KEPT_ROWS
    rows = take(x, np.arange(len(x)) if few else rng.choice(len(x), _KEPT_ROWS, p=chances))
    if isinstance(x, np.ndarray) and x.dtype.kind == "f":
        first = np.take_along_axis(x, np.isnan(x).argmin(axis=0, keepdims=True), axis=0)
        rows = np.where(np.isnan(rows), first, rows)
    return rows, chances if few else None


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

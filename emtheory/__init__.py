"""The EM algorithm, written to be read beside its derivation."""

from importlib import import_module as _import
from typing import Any as _Any

from emtheory import (
    algorithms,
    constraints,
    datasets,
    distributions,
    families,
    models,
    montecarlo,
    protocols,
    supports,
)
from emtheory._base.errors import ConvergenceWarning, InformationWarning
from emtheory._base.params import Params
from emtheory.algorithms import (
    EM,
    SAEM,
    SQUAREM,
    Algorithm,
    Anderson,
    GeneralizedEM,
    MonteCarloEM,
    OnlineEM,
    VariationalEM,
)
from emtheory.derivation.inputs import checked_inputs
from emtheory.derivation.model import ExponentialFamily, Model
from emtheory.derivation.quantities import H, Q, elbo, kl, log_likelihood
from emtheory.derivation.shortcuts import replaces
from emtheory.derivation.steps import conditional
from emtheory.fitting.fit import fit
from emtheory.fitting.fix import fix
from emtheory.fitting.result import Fit
from emtheory.inference import (
    bootstrap,
    covariance,
    impute,
    information,
    likelihood_ratio_test,
    pool,
    standard_errors,
)
from emtheory.saving import load
from emtheory.selection import select
from emtheory.statistics import Moments

__all__ = [
    "Algorithm",
    "Anderson",
    "ConvergenceWarning",
    "EM",
    "ExponentialFamily",
    "Fit",
    "GeneralizedEM",
    "H",
    "InformationWarning",
    "Model",
    "Moments",
    "MonteCarloEM",
    "OnlineEM",
    "Params",
    "Q",
    "SAEM",
    "SQUAREM",
    "VariationalEM",
    "algorithms",
    "bootstrap",
    "checked_inputs",
    "conditional",
    "constraints",
    "covariance",
    "datasets",
    "distributions",
    "elbo",
    "families",
    "fit",
    "fix",
    "impute",
    "information",
    "kl",
    "likelihood_ratio_test",
    "load",
    "log_likelihood",
    "models",
    "montecarlo",
    "pool",
    "protocols",
    "replaces",
    "select",
    "standard_errors",
    "supports",
]


def __getattr__(name: str) -> _Any:
    # These wait until they are asked for, since some load matplotlib or scikit-learn.
    if name in ("laws", "plots", "sklearn", "upgrade"):
        return _import(f"emtheory.{name}")
    raise AttributeError(f"module 'emtheory' has no attribute {name!r}")

"""Pickles from earlier releases, as today's objects. Nothing else knows of those releases."""

import os
import pickle
from dataclasses import MISSING, fields
from typing import Any

from emtheory.derivation.model import Model
from emtheory.families import Categorical, Family, Gaussian, Independent
from emtheory.fitting.result import Fit
from emtheory.models.composed import Composed

__all__ = ["unpickle"]

_MODULES = {
    "emtheory.params": "emtheory._base.params",
    "emtheory.model": "emtheory.derivation.model",
    "emtheory.result": "emtheory.fitting.result",
    "emtheory.fixing": "emtheory.fitting.fix",
    "emtheory.models.covariance_prior": "emtheory.families.covariance_prior",
}
_CLASSES = {"FixedByFormula": "Fixed", "FixedInSteps": "Fixed", "_Part": "Part"}
# What was kept beside the settings, and is now worked out from them.
_DERIVED = {
    Model: ("_settings", "_mixture"),
    Gaussian: ("_diagonal", "_allowed", "separable"),
    Independent: ("_parts", "columns", "separable", "has_latents", "gaps"),
}


def unpickle(path: str | os.PathLike) -> Any:
    """Read a pickle that an earlier release wrote. Then keep each fit with `Fit.save`.

    It may hold fits, parameters, models, algorithms and the results of `select`, `bootstrap` and
    the like, in any containers. Classes of your own must be importable, as for any pickle.

    Unpickling can run any code that the file names, so use this only on files that you trust.
    `load` never unpickles.

    Returns
    -------
    object
        Whatever was pickled.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> old = b"cemtheory.params\\nParams\\n((dVheads\\nF0.7\\nstR."
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "theta.pickle").write_bytes(old)
    ...     print(em.upgrade.unpickle(f"{folder}/theta.pickle"))
    heads  0.7
    """
    with open(path, "rb") as file:
        unpickler = _Unpickler(file)
        result = unpickler.load()
    # The memo holds every object that was made, and each after the one that holds it.
    for thing in reversed(unpickler.memo.copy().values()):
        if isinstance(thing, Fit):
            _upgrade_fit(vars(thing))
        elif isinstance(thing, Model | Family):
            _upgrade_settings(thing)
    return result


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("emtheory."):
            module, name = _MODULES.get(module, module), _CLASSES.get(name, name)
            if name == "RatioTest":  # its old module still holds the bootstrap
                module = "emtheory.inference.ratio"
        return super().find_class(module, name)


def _upgrade_fit(state: dict[str, Any]) -> None:
    state.setdefault("starts", state["trace"][-1:])  # the first release kept only the winner
    state.setdefault("frequencies", state.pop("_frequencies", True))


def _upgrade_settings(thing: Any) -> None:
    state = vars(thing)
    for cls, names in _DERIVED.items():
        if isinstance(thing, cls):
            for name in names:
                state.pop(name, None)
    if isinstance(thing, Categorical):
        Categorical.__post_init__(thing)
    elif isinstance(thing, Independent):
        Independent.__init__(thing, *thing.parts)
    elif isinstance(thing, Composed) and "family" not in state:  # the first release had no families
        (family,) = (field for field in fields(thing) if field.name == "family")
        if family.default_factory is not MISSING:
            state["family"] = family.default_factory()
        thing.__post_init__()

"""The package's warnings and its internal signals."""

NOT_FREQUENCIES = (
    "sample_weight averages less than 1 per row, but weights are read as frequencies, so the "
    "sample size is too small, and AIC, BIC and standard errors are wrong. If the weights are "
    "shares, multiply them by the number of rows."
)


class ConvergenceWarning(UserWarning):
    """A fit stopped before it converged. The message gives the cause and a remedy."""


class InformationWarning(UserWarning):
    """Some standard errors do not exist or cannot be trusted. The message says which, and why."""


class Unavailable(Exception):
    """The model cannot supply a quantity, which an algorithm may be able to do without."""


class MissingMethod(Unavailable, NotImplementedError):
    """The model or distribution does not define a method."""


class TooManyStates(Unavailable, ValueError):
    """An exact sum has more terms than the stated limit."""


class Unsuited(ValueError):
    """The model is unlikely to be the one that is meant. A θ given as ``init`` says that it is."""


class Degenerate(Exception):
    """A step left the parameters unusable, so the run ends at the last sound ones."""


class ImpossibleStart(ValueError):
    """The objective is not finite at a start, so no step can be taken from it."""

"""Plain loops, compiled by numba if the `fast` extra is installed."""

from collections.abc import Callable
from functools import cache

LEAST_STEPS = 2000  # on fewer, loading numba takes longer than the whole fit


def if_it_pays(steps: int, loop: Callable) -> Callable | None:
    """`loop` compiled; or None, on few steps or without numba."""
    return _compiled(loop) if steps >= LEAST_STEPS else None


@cache
def _compiled(loop: Callable) -> Callable | None:
    try:
        import numba
    except Exception:  # a numba that does not suit this NumPy or LLVM can raise almost anything
        return None
    try:
        return numba.njit(cache=True, error_model="numpy")(loop)
    except RuntimeError:  # there is no folder that it can write its cache to
        return numba.njit(error_model="numpy")(loop)

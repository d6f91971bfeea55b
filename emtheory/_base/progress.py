"""Progress bars for long jobs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def counter(
    title: str, unit: str, shown: bool | None, total: int | None = None
) -> Iterator[Callable[..., None]]:
    """A function to call after each unit of work, with the objective if there is one.

    If `shown` is None, the bar appears after 2 seconds.
    """
    if shown is not None and not shown:
        yield lambda objective=None: None
        return
    from tqdm import tqdm

    def tick(objective: float | None = None) -> None:
        if objective is not None:
            bar.set_postfix_str(f"objective {objective:.10g}", refresh=False)
        bar.update()

    with tqdm(desc=title, unit=unit, total=total, delay=0 if shown else 2) as bar:
        yield tick

"""Progress bars for long jobs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def counter(
    title: str, unit: str, shown: bool | None, total: int | None = None
) -> Iterator[Callable[[], Any]]:
    """A function to call after each unit of work. With None, the bar appears after 2 seconds."""
    from tqdm import tqdm

    hidden, delay = shown is not None and not shown, 2 * (shown is None)
    with tqdm(desc=title, unit=unit, total=total, disable=hidden, delay=delay) as bar:
        yield bar.update

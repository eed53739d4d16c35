"""The time limit and the progress bar of one long job."""

import math
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar, final

from rerm.numerics.options import require_number

if TYPE_CHECKING:
    from rich.progress import Progress

_BAR_DELAY = 2.0  # seconds before a job counts as long
_GRACE = 1.0  # seconds, besides a tenth of the limit, for checking what was found in time

_Made = TypeVar("_Made")


@final
class Clock:
    """Tells a job when to stop, and shows how far it has come.

    With `progress=None` the bar appears on a terminal only, once the job has proved long.
    """

    def __init__(
        self,
        time_limit: float | None = None,
        progress: bool | None = False,
        task: str = "",
        total: int | None = None,
    ) -> None:
        now = time.monotonic()
        limit = math.inf if time_limit is None else time_limit
        self._deadline = now + require_number("time_limit", limit, finite=False)
        self._grace = _GRACE + limit / 10
        wanted = progress or (progress is None and sys.stderr is not None and sys.stderr.isatty())
        self._show_at = (now if progress else now + _BAR_DELAY) if wanted else math.inf
        self._task, self.total, self._done = task, total, 0
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def remaining(self) -> float:
        """Return the seconds that are left, which is inf if there is no limit."""
        return max(self._deadline - time.monotonic(), 0.0)

    def is_spent(self) -> bool:
        return self.remaining() == 0

    def cached(self, cache: dict[Any, _Made], key: object, make: Callable[[], _Made]) -> _Made:
        """Return `cache[key]`, or make it. What the limit may have cut short is not kept."""
        if key in cache:
            return cache[key]
        made = make()
        if not self.is_spent():
            cache[key] = made
        return made

    def is_overdue(self) -> bool:
        """Say whether even the time for checking what was found before the limit has run out."""
        return time.monotonic() > self._deadline + self._grace

    def with_grace(self) -> "Clock":
        """Return a silent clock that runs until this one is overdue."""
        return Clock(max(self._deadline + self._grace - time.monotonic(), 0.0))

    def __reduce__(self) -> tuple[Callable[[float], "Clock"], tuple[float]]:
        # Another machine shares only the time of day, and a task may wait long in its queue.
        return _until, (time.time() + self.remaining(),)

    def silent(self) -> "Clock":
        """Return a clock with the same deadline and no bar, for an inner job."""
        return Clock(self.remaining())

    def advance(self, steps: int = 1, note: str = "") -> None:
        self._done += steps
        if self._bar is None and time.monotonic() >= self._show_at:
            self._bar = _start_bar(self._task, self.total)
        if self._bar is not None:
            text = f"{self._task} {note}".strip()
            self._bar.update(self._bar.task_ids[0], completed=self._done, description=text)


def _until(moment: float) -> Clock:
    return Clock(max(moment - time.time(), 0.0))


def _start_bar(task: str, total: int | None) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False)
    bar.add_task(task, total=total)
    bar.start()
    return bar

"""Letting Ctrl-C through to a solver, and on from there."""

import signal
import threading
from typing import Any, final


@final
class DeferredInterrupt:
    """Holds Ctrl-C back while a solver runs, so that its callback can ask it to stop.

    Python acts on a signal only between its own steps, and an exception in a callback would be
    lost. So the signal is noted, and raised again once the solver has returned.
    """

    def __init__(self) -> None:
        self.is_interrupted = False
        self._handler: Any = None

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._handler = signal.getsignal(signal.SIGINT)
            if callable(self._handler):
                signal.signal(signal.SIGINT, self._note)

    def __exit__(self, *_: object) -> None:
        if callable(self._handler):
            signal.signal(signal.SIGINT, self._handler)
        self._handler, was_interrupted, self.is_interrupted = None, self.is_interrupted, False
        if was_interrupted:
            pass_on_interrupt()

    def should_stop(self, _: object) -> bool:
        """Clarabel's callback."""
        return self.is_interrupted

    def stop_highs(self, event: Any) -> None:
        event.interrupt(self.is_interrupted)

    def _note(self, *_: object) -> None:
        self.is_interrupted = True


def pass_on_interrupt() -> None:
    """Raise the signal that a solver caught, and would otherwise report as a mere status."""
    signal.raise_signal(signal.SIGINT)

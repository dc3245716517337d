"""Holding Ctrl-C, SIGTERM and a terminal's hang-up back until it is safe to stop."""

import signal
import threading
from typing import Any, Self


def _signals() -> list[int]:
    """Windows has SIGBREAK in place of a hang-up. Under `nohup`, that must stay ignored."""
    closings = (getattr(signal, name) for name in ("SIGHUP", "SIGBREAK") if hasattr(signal, name))
    heeded = (number for number in closings if signal.getsignal(number) == signal.SIG_DFL)
    return [signal.SIGINT, signal.SIGTERM, *heeded]


class HeldSignals:
    """The first signal is noted, and takes effect after the block. A second Ctrl-C acts at once."""

    def __init__(self) -> None:
        self.caught: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # No other may set handlers.
            self._handlers = {number: signal.signal(number, self._note) for number in _signals()}
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self.caught and kind is None:
            signal.raise_signal(self.caught)
            raise KeyboardInterrupt  # If the caller's handler returns, the run is still unfinished.

    def _note(self, number: int, _: object) -> None:
        if self.caught == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.caught = number

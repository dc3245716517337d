"""What the library has to say, which goes through the logger named "capsjax"."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence

from tqdm import tqdm

log = logging.getLogger("capsjax")

_FIRST_SILENCE, _LATER_SILENCE = 4, 10  # Seconds.
_waits: list[str] = []


def printable(text: str) -> str:
    """Users' names, with whatever a terminal would obey or choke on spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def abridged(texts: Sequence[str]) -> str:
    """The first ten, between commas."""
    return ", ".join(texts[:10]) + (", …" if len(texts) > 10 else "")


def times(numbers: Iterable[float]) -> str:
    """Such as "40×56×40"."""
    return "×".join(f"{x:.3g}" if x % 1 else str(int(x)) for x in numbers)


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def figures(values: Iterable[float]) -> str:
    return abridged([f"{value:.3g}" for value in values])


@contextlib.contextmanager
def only_warnings(said: set[str] | None = None) -> Iterator[None]:
    """And none that has been `said` before. It adds the new ones."""
    earlier = set() if said is None else said

    def is_new(record: logging.LogRecord) -> bool:
        is_a_repeat = record.getMessage() in earlier
        earlier.add(record.getMessage())
        return record.levelno < logging.WARNING or not is_a_repeat

    level = log.level
    log.setLevel(max(level, logging.WARNING))
    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)
        log.setLevel(level)


@contextlib.contextmanager
def waiting(doing: str, has_a_bar: bool = False) -> Iterator[None]:
    """While the block runs and nothing else is said, says what it is `doing` and for how long.

    If it `has_a_bar`, that is enough on a terminal. What the block does to the log's level does
    not silence this, and a wait inside it speaks in its place.
    """
    if not _is_watched() or (has_a_bar and sys.stderr.isatty()):
        yield
        return
    started, done = time.monotonic(), threading.Event()

    def speak() -> None:
        silence = _FIRST_SILENCE
        while not done.wait(0.5):
            now = time.monotonic()
            if _waits[-1:] == [doing] and now - max(started, _Console.last_spoke) >= silence:
                text, silence = f"{doing}… {now - started:.0f} s", _LATER_SILENCE
                with contextlib.suppress(OSError):  # The main thread meets a closed pipe itself.
                    log.handle(log.makeRecord(log.name, logging.INFO, "", 0, text, (), None))
                _Console.last_spoke = now

    _waits.append(doing)
    (speaker := threading.Thread(target=speak, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        speaker.join()
        _waits.remove(doing)


def _is_watched() -> bool:
    """A program that has redirected the output gets no lines that depend on the machine's speed."""
    is_direct = (
        sys.stdout in (sys.__stdout__, sys.__stderr__) or "ipykernel.zmqshell" in sys.modules
    )
    return is_direct and log.isEnabledFor(logging.INFO)


def hides_bars() -> bool | None:
    """For tqdm's `disable`, where None shows a bar on a terminal only."""
    return None if log.isEnabledFor(logging.INFO) else True


class _Console(logging.Handler):
    """Prints above any bar. Unlike a `StreamHandler`, it lets a closed pipe raise its error."""

    last_spoke = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        _Console.last_spoke = time.monotonic()
        text, stream = printable(record.getMessage()), sys.stdout
        if record.levelno >= logging.WARNING:
            text, stream = f"capsjax: warning: {text}", sys.stderr
        tqdm.write(text, stream)
        stream.flush()


# A run shows its progress unasked. A program that has set up this logger keeps its own choices.
if not log.handlers:
    log.addHandler(_Console())
    log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)

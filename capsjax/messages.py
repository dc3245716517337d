"""What the library has to say, which goes through the logger named "capsjax"."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Sequence

from tqdm import tqdm

log = logging.getLogger("capsjax")


def printable(text: str) -> str:
    """Users' names, with whatever a terminal would obey or choke on spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def abridged(texts: Sequence[str]) -> str:
    """The first ten, between commas."""
    return ", ".join(texts[:10]) + (", …" if len(texts) > 10 else "")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


@contextlib.contextmanager
def only_warnings() -> Iterator[None]:
    level = log.level
    log.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)


def hides_bars() -> bool | None:
    """For tqdm's `disable`, where None shows a bar on a terminal only."""
    return None if log.isEnabledFor(logging.INFO) else True


class _Console(logging.Handler):
    """Prints above any bar. Unlike a `StreamHandler`, it lets a closed pipe raise its error."""

    def emit(self, record: logging.LogRecord) -> None:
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

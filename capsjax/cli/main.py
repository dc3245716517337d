"""The entry point, which turns errors into short messages and exit statuses."""

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

from capsjax.errors import InputError, TrainingError
from capsjax.signals import HeldSignals

_FAILED, _MISTAKE, _SIGNALLED = 1, 2, 128
_SIGPIPE = 13  # Windows has no name for it.


class _Terminated(BaseException):
    """Is to SIGTERM what `KeyboardInterrupt` is to Ctrl-C."""


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """What the first imports make stays for good, so the collector need never look at it."""
    is_first = "jax" not in sys.modules
    if is_first:
        gc.disable()
    yield
    if is_first:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> int:
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        # An import that is interrupted may fail in any way.
        with HeldSignals(), _without_collecting():
            from capsjax.cli import commands

        commands.run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes both streams once more as it exits, and would complain.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return _leave(_SIGNALLED + _SIGPIPE)
    except (InputError, OSError) as error:
        return _report(f"error: {error}", _MISTAKE)
    except TrainingError as error:
        return _report(f"error: {error}", _FAILED)
    except KeyboardInterrupt:
        return _report("stopped.", _SIGNALLED + signal.SIGINT)
    except _Terminated:
        return _report("stopped.", _SIGNALLED + signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0


def _report(message: str, status: int) -> int:
    from capsjax.messages import printable  # Nothing slow is imported before Ctrl-C is held.

    with contextlib.suppress(OSError):
        print("\n".join(map(printable, f"capsjax: {message}".split("\n"))), file=sys.stderr)
    return _leave(status)


def _leave(status: int) -> int:
    if hosts := sys.modules.get("capsjax.cli.hosts"):  # Or else none can have been joined.
        hosts.leave_at_once(status)
    return status

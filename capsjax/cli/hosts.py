"""Joining the other hosts of a run."""

import argparse
import os
import sys

import jax

from capsjax.errors import InputError

_HEARTBEAT_SECONDS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several hosts, which all run the same command").add_argument
    add("--distributed", action="store_true", help="find the others, on a TPU pod or under Slurm")
    add("--coordinator", metavar="ADDRESS:PORT", help="or else: where host 0 listens")
    add("--hosts", type=int, help="how many hosts there are")
    add("--host", type=int, help="this one's number, from 0")


def join(options: argparse.Namespace) -> None:
    given = (options.coordinator, options.hosts, options.host)
    if given == (None, None, None) and not options.distributed:
        return
    if not options.distributed and (None in given or ":" not in options.coordinator):
        raise InputError("Give all of --coordinator=ADDRESS:PORT, --hosts and --host.")
    if jax.__version_info__ < (0, 10):
        raise InputError(f"Several hosts need JAX 0.10 or later, and this is {jax.__version__}.")
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    try:
        jax.distributed.initialize(
            *given,
            cluster_detection_method=None if options.distributed else "deactivate",
            coordinator_bind_address=options.coordinator,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(f"Cannot join the other hosts: {error} See docs/scaling.md.") from None


def leave_at_once(status: int) -> None:
    """A usual exit would wait for the other hosts, which may be dead or in the middle of a step."""
    if jax.distributed.is_initialized():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

"""Joining the other hosts of a run."""

import argparse
import contextlib
import ipaddress
import math
import os
import socket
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
    # Only host 0 writes the cache. Alone in having a program, it would skip the autotuning that the
    # hosts share out, and the others would wait for its part.
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        jax.distributed.initialize(
            *given,
            local_device_ids=_slurm_gpus() if options.distributed else None,
            cluster_detection_method=None if options.distributed else "deactivate",
            coordinator_bind_address=_bind_address(options.coordinator),
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(f"Cannot join the other hosts: {error} See docs/scaling.md.") from None


def _bind_address(coordinator: str | None) -> str | None:
    """Where host 0 listens. None leaves it to JAX, which listens on every interface."""
    host = (coordinator or "").rpartition(":")[0].strip("[]")
    if not host or host == "localhost":
        return coordinator
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host)
        return coordinator
    # Debian maps a machine's own name to 127.0.1.1, which no other host can reach.
    with contextlib.suppress(OSError):
        if ipaddress.ip_address(socket.gethostbyname(host)).is_loopback:
            return None
    return coordinator


def _slurm_gpus() -> list[int] | None:
    """This task's share of the GPUs that it sees. JAX would take number `SLURM_LOCALID` alone."""
    env = os.environ
    known = {"SLURM_LOCALID", "SLURM_NTASKS", "SLURM_STEP_NUM_NODES", "CUDA_VISIBLE_DEVICES"}
    if not known <= env.keys() or "JAX_LOCAL_DEVICE_IDS" in env:
        return None
    visible = len(env["CUDA_VISIBLE_DEVICES"].split(","))
    tasks_here = math.ceil(int(env["SLURM_NTASKS"]) / int(env["SLURM_STEP_NUM_NODES"]))
    if visible < tasks_here or "SLURM_GPUS_PER_TASK" in env:  # Slurm has shared them out itself.
        return list(range(visible))
    each = visible // tasks_here
    first = int(env["SLURM_LOCALID"]) * each
    return list(range(first, first + each))


def leave_at_once(status: int) -> None:
    """A usual exit would wait for the other hosts, which may be dead or in the middle of a step."""
    if jax.distributed.is_initialized():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

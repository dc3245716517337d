"""Holds a contest in another process, so that a kernel's crash or hang cannot harm this one."""

import contextlib
import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import jax

from capsjax import devices
from capsjax.ops.trials.contest import Contest, Verdict

# The process is too short-lived to gain by collecting garbage.
_SCRIPT = "import gc; gc.disable(); from capsjax.ops.trials import apart; apart.main()"
_COMMAND = (sys.executable, "-P", "-c", _SCRIPT)
_MOST_SECONDS, _SECONDS_TO_DIE = 300, 10
_CONTEST, _VERDICT, _LOG = "contest.pickle", "verdict.json", "log.txt"


def hold(contest: Contest, backend: str) -> Verdict:
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # This process has taken most of the memory.
    }
    with tempfile.TemporaryDirectory() as name, Path(name, _LOG).open("wb") as log:
        folder, device = Path(name), jax.local_devices()[0].local_hardware_id or 0
        (folder / _CONTEST).write_bytes(pickle.dumps(contest))
        command = [*_COMMAND, name, backend, str(device)]
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            status = process.wait(_MOST_SECONDS)
        except subprocess.TimeoutExpired:
            return Verdict(trouble=f"their trial did not end in {_MOST_SECONDS} seconds")
        finally:
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # It may be stuck in the driver.
                process.wait(_SECONDS_TO_DIE)
        with contextlib.suppress(FileNotFoundError, ValueError):
            return Verdict(*json.loads((folder / _VERDICT).read_bytes()))
        last = (folder / _LOG).read_text(errors="replace").strip().splitlines()[-1:]
    cause = "; ".join([f"status {status}", *(line[:200] for line in last)])
    # These signals come from outside, as when the host runs out of memory.
    return Verdict(trouble=f"their trial crashed ({cause})", lasts=status not in (-2, -9, -15))


def main() -> None:
    """Its arguments are the folder, the back end and the number of the device."""
    folder, backend, device = Path(sys.argv[1]), *sys.argv[2:]
    jax.config.update("jax_cuda_visible_devices", device)
    jax.config.update("jax_enable_compilation_cache", False)
    contest: Contest = pickle.loads((folder / _CONTEST).read_bytes())  # Written by `hold`.
    if backend == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if not contest.timed:
        jax.config.update("jax_disable_most_optimizations", True)
    has_the_device = False
    try:
        has_the_device = bool(jax.devices(backend))  # A card may admit one process only.
        verdict = contest.hold()
    except Exception as error:
        verdict = Verdict.of_an_error(error, has_the_device and not devices.is_out_of_memory(error))
    (folder / _VERDICT).write_text(json.dumps(verdict))

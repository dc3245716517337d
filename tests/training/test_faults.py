"""The real command under signals, kills and failing disks. `KILLS` sets how many kills to try."""

import os
import random
import shutil
import signal
import time
from unittest import mock

import chex
import filelock
import pytest

import capsjax
from capsjax.cli.main import main
from capsjax.runs.checkpoints import Checkpoints
from capsjax.signals import HeldSignals

from helpers import (
    as_flags,
    contents,
    finish,
    newest_variables,
    python,
    read_rows,
    start_training,
    stop_after,
    tiny_config,
    wait_for_step,
)

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("KILLS", 2))


@pytest.fixture(scope="module")
def config(npz):
    return tiny_config(npz, steps=30 * KILLS, checkpoint_every_steps=4, augment__shift=0.2)


@pytest.fixture(scope="module")
def unbroken(config, tmp_path_factory):
    capsjax.train_and_evaluate(config, run := tmp_path_factory.mktemp("unbroken"))
    return run


@pytest.fixture(scope="module")
def at_step_8(config, tmp_path_factory):
    stop_after(8, config, run := tmp_path_factory.mktemp("stopped"))
    return run


@pytest.fixture
def stopped(at_step_8, tmp_path):
    return shutil.copytree(at_step_8, tmp_path / "run")


def train(config, run):
    return main(["train", *as_flags(config), f"--workdir={run}"])


def finished_checkpoints(run):
    """Without the temporary folder, which the writers of a failed save can bring back."""
    steps = Checkpoints(run / "checkpoints").steps
    assert steps
    return {step: contents(run / "checkpoints" / str(step)) for step in steps}


def assert_ends_as_if_unbroken(config, run, unbroken):
    assert train(config, run) == 0
    chex.assert_trees_all_equal(newest_variables(run), newest_variables(unbroken))
    losses = [[(row["step"], row["loss"]) for row in read_rows(x)] for x in (run, unbroken)]
    assert losses[0] == losses[1]
    assert not list(run.glob("checkpoints/*checkpoint-tmp*"))


def test_ctrl_c_and_sigterm_save_and_exit(config, unbroken, tmp_path):
    for number, step in ((signal.SIGINT, 2), (signal.SIGTERM, 20)):
        process = start_training(config, tmp_path)
        wait_for_step(process, tmp_path, step)
        process.send_signal(number)
        done = finish(process, status=128 + number)
        last = read_rows(tmp_path)[-1]["step"]
        assert f"Saved step {last}." in done.stdout
        assert (tmp_path / "checkpoints" / str(last)).exists()
        assert done.stderr == "capsjax: stopped.\n"
    assert_ends_as_if_unbroken(config, tmp_path, unbroken)


def test_a_closed_pipe_ends_quietly_and_loses_no_step(config, unbroken, tmp_path):
    process = start_training(config, tmp_path)
    assert process.stdout.readline().startswith("Data")
    process.stdout.close()
    assert (process.stderr.read(), process.wait(300)) == ("", 141)
    assert Checkpoints(tmp_path / "checkpoints").steps[-1] == read_rows(tmp_path)[-1]["step"]
    assert_ends_as_if_unbroken(config, tmp_path, unbroken)


def test_a_terminal_that_hangs_up_loses_no_step(config, tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    process = start_training(config, tmp_path)
    signal.signal(signal.SIGHUP, before)
    wait_for_step(process, tmp_path, 1)
    process.send_signal(signal.SIGHUP)
    finish(process, status=-signal.SIGHUP)
    assert Checkpoints(tmp_path / "checkpoints").steps[-1] == read_rows(tmp_path)[-1]["step"]


def test_kills_at_random_moments_lose_nothing(config, unbroken, tmp_path):
    """Steps are so quick that most kills fall in a save."""
    for kill in range(KILLS):
        process = start_training(config, tmp_path)
        wait_for_step(process, tmp_path, len(read_rows(tmp_path)) + 4)
        time.sleep(random.Random(kill).uniform(0, 0.2))
        process.kill()
        finish(process, status=-signal.SIGKILL)
    assert_ends_as_if_unbroken(config, tmp_path, unbroken)


def test_a_kill_while_data_is_decoded_leaves_no_partial_data(tmp_path):
    script = """
import os, sys, numpy as np
from capsjax.data.cache import decode_once

def decode(store):
    for number in range(3):
        store.append("rows", np.full(9000, number))
        if sys.argv[2] == "die":
            os.kill(os.getpid(), 9)
    return {}

print(decode_once(sys.argv[1], 1, decode)[0]["rows"][:, 0])
"""
    python("-c", script, tmp_path, "die", status=-signal.SIGKILL)
    assert python("-c", script, tmp_path, "live").stdout == "[0 1 2]\n"


@pytest.mark.parametrize("damage", [lambda data: data[:9], lambda data: data[::-1]])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    config, unbroken, stopped, damage, capsys
):
    for path in (stopped / "checkpoints/8/variables").glob("ocdbt.*/d/*"):
        path.write_bytes(damage(path.read_bytes()))
    assert_ends_as_if_unbroken(config, stopped, unbroken)
    output = capsys.readouterr()
    assert "8 is damaged" in output.err
    assert "Resuming from step 4" in output.out


def test_a_full_disk_is_named_and_spares_the_checkpoints(config, unbroken, stopped):
    script = """
import resource, sys
from capsjax.cli.main import main
from capsjax.runs.checkpoints import Checkpoints

def save_on_a_full_disk(*arguments, save=Checkpoints.save):
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    save(*arguments)

Checkpoints.save = save_on_a_full_disk
sys.exit(main())
"""
    before = finished_checkpoints(stopped)
    error = python(
        "-c", script, "train", *as_flags(config), f"--workdir={stopped}", status=2
    ).stderr
    assert "Cannot write the checkpoint of step 12" in error
    assert "Traceback" not in error
    assert finished_checkpoints(stopped) == before
    assert_ends_as_if_unbroken(config, stopped, unbroken)


def test_resuming_clears_what_a_failed_save_left(config, stopped):
    before = finished_checkpoints(stopped)
    left = shutil.copytree(
        stopped / "checkpoints/8", stopped / "checkpoints/12.orbax-checkpoint-tmp"
    )
    # Before any save, since the next one may need the room.
    with mock.patch.object(Checkpoints, "save", side_effect=SystemExit), pytest.raises(SystemExit):
        capsjax.train_and_evaluate(config, stopped)
    assert not left.exists()
    assert finished_checkpoints(stopped) == before


def test_a_folder_that_cannot_be_written_is_named(config, stopped, capsys):
    stopped.chmod(0o555)
    run = stopped / "metrics.jsonl" / "run" if os.access(stopped, os.W_OK) else stopped  # As root.
    assert train(config, run) == 2
    assert "Cannot write" in capsys.readouterr().err
    stopped.chmod(0o755)


def test_a_second_trainer_is_refused(config, stopped, capsys):
    with filelock.FileLock(stopped / ".lock"):
        assert train(config, stopped) == 2
    assert "Another process is training" in capsys.readouterr().err


def test_the_break_of_windows_is_held_like_a_hang_up(monkeypatch):
    monkeypatch.setattr(signal, "SIGBREAK", signal.SIGWINCH, raising=False)  # Harmless by default.
    with pytest.raises(KeyboardInterrupt), HeldSignals() as held:
        signal.raise_signal(signal.SIGBREAK)
    assert held.caught == signal.SIGBREAK

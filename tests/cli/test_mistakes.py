import json
import re
import sys

import numpy as np
import pytest

from capsjax.cli.main import main

from helpers import ROOT, as_flags, python, tiny_config, write_npz


@pytest.mark.slow
def test_train_py_prints_plain_lines_and_knows_a_finished_run(npz, tmp_path, capsys):
    flags = [*as_flags(tiny_config(npz)), f"--workdir={tmp_path}"]
    output = python(ROOT / "train.py", *flags).stdout
    assert re.search(r"step 3/3 +loss [\d.]+ +accuracy [\d.]+% +[\d,]+ images/s +\S+ left", output)
    assert "|" not in output
    assert main(["train", *flags]) == 0
    assert capsys.readouterr().out.endswith("finished.\n" + output.splitlines(keepends=True)[-1])


@pytest.mark.slow
def test_a_terminal_gets_a_bar(npz, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert main(["train", *as_flags(tiny_config(npz)), f"--workdir={tmp_path}"]) == 0
    assert "100% |" in capsys.readouterr().out


@pytest.mark.slow
def test_epochs_replace_the_length_of_the_config(npz, tmp_path):
    flags = [flag for flag in as_flags(tiny_config(npz)) if "steps=" not in flag]
    flags = [flag for flag in flags if "epochs=" not in flag]
    assert main(["train", *flags, "--epochs=0.5", f"--workdir={tmp_path}"]) == 0
    assert json.loads((tmp_path / "result.json").read_text())["steps"] == 3


def test_evaluate_scores_the_runs_data_or_other_data(finished_run, tmp_path, capsys):
    other = write_npz(tmp_path / "other.npz", x_train=None, y_train=None, y_test=np.full(13, 2))
    assert main(["evaluate", str(finished_run)]) == 0
    assert "(13 of 13)" in capsys.readouterr().out
    assert main(["evaluate", str(finished_run), "--data", str(other)]) == 0
    assert "(4 of 13)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train", "Try --config=demo"),
        ("train --config=cifar", "cifar10, cifar10_paper"),
        ("train --config=demo --config.model.rule=best", "Choose from: dynamic"),
        ("train --config=demo --config.seed", "needs a value"),
        ("train --config=demo --steps=1 --epochs=1", "not allowed with"),
        ("train --data=missing.npz", "There is no file missing.npz"),
        ("evaluate .", "not a run folder"),
        ("evaluate ~nobody-at-all/run", "not a run folder"),
        ("train --config=demo --workdir=gs://bucket/run", "is a URL"),
        ("compare --config=demo --workdir=s3://bucket/run", "is a URL"),
        ("export cifar10 --output=gs://bucket/a.safetensors", "is a URL"),
        ("train --config=demo --config.seed=1e30", "seed must be at most"),
        ("train --config=demo --config.batch_size=1e30", "batch_size must be at most"),
        ("train --config=demo --config.batch_size=0", "at least 1"),
        ("train --config=demo --epochs=1e30", "over the limit"),
        (f"train --config=demo --config.epochs={10**400}", "must be a number"),
        ("train --data=shapes --config.data.source=mnist", "--data and --config.data.source"),
        ("train --config=demo --steps=1 --config.steps=2", "--steps and --config.steps"),
        ("train --config=demo --epochs=1 --config.steps=2", "--epochs and --config.steps"),
        ("train --model=capsnet --config.model.name=resnet", "--model and --config.model.name"),
    ],
)
def test_a_mistake_ends_in_one_line_and_writes_nothing(
    command, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command",
    ["train --data=loop", "train --config=demo --workdir=loop/run", "evaluate loop", "report loop"],
)
def test_a_link_to_itself_is_named(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    assert main(command.split()) == 2
    assert "is a link that leads back to itself" in capsys.readouterr().err


@pytest.mark.slow
def test_ctrl_c_while_jax_is_imported_ends_in_one_line():
    script = """
import runpy, signal, sys

def interrupt(event, details):
    if event == "import" and details[0] == "jax":
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
runpy.run_module("capsjax", run_name="__main__")
"""
    assert python("-c", script, "--version", status=130).stderr == "capsjax: stopped.\n"


@pytest.mark.slow
def test_ctrl_c_in_a_callback_of_the_garbage_collector_is_not_lost():
    script = """
import gc, signal, time
from capsjax.cli import process

signal.signal(signal.SIGINT, signal.default_int_handler)
process.tune()
gc.callbacks.append(lambda *_: (gc.callbacks.pop(), signal.raise_signal(signal.SIGINT)))
try:
    gc.collect()
    for _ in range(1000):
        time.sleep(0.01)
except KeyboardInterrupt:
    print("stopped")
"""
    assert python("-c", script).stdout == "stopped\n"

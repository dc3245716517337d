"""The scripts that count a GPU's plan, gather evidence from a device, and pack for one."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import cards, evidence, pack, shapes

from helpers import ROOT, python

PROGRAM = """\
%body (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  ROOT %b = f32[4]{0} fusion(%a, %a), kind=kLoop, calls=%inner
}

ENTRY %main (x: bf16[2,3]) -> f32[4] {
  %x = bf16[2,3]{1,0} parameter(0)
  %y = (f32[4]{0}, pred[5]{0}) custom-call(%x), custom_call_target="capsjax_cuda"
  %z = f32[4]{0} get-tuple-element(%y), index=0
  ROOT %w = f32[4]{0} while(%z), body=%body, backend_config={"known_trip_count":{"n":"3"}}
}
"""


def test_a_launch_moves_each_operand_and_result_once_and_a_loop_counts_each_trip():
    assert list(cards.bytes_of_each_launch(PROGRAM)) == [12 + 16 + 5, 32, 32, 32]


def test_drawn_layers_follow_from_the_seed():
    first, again, other = (list(shapes.drawn_for_a_gpu(seed, 3)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.thorough
def test_a_layer_and_a_step_compile_for_both_cards_with_the_kernels():
    if not importlib.util.find_spec("jax_plugins"):
        pytest.skip("it needs JAX's CUDA plugin")
    pytest.importorskip("jax", "0.11")
    script = """
from benchmarks import plan
for card in plan.CARDS.values():
    row = plan.layer(plan.Workload.parse("1152x8-10x16"), card)
    step = plan.step("cifar10_small", card)
    print(row["moved_share"] < 1 / 6, row["kernels"], step["kernels"], step["spilled_bytes"])
"""
    assert python("-c", script, cwd=ROOT).stdout == "True 4 9 0\n" * 2


@pytest.mark.slow
def test_the_evidence_is_a_table_for_each_part_and_names_one_that_fails(tmp_path):
    flags = "--parts", "machine", "training", "--data=nowhere.npz", f"--output={tmp_path / 'a.md'}"
    output = python("-m", "benchmarks.evidence", *flags, cwd=ROOT, status=1)
    machine, training = (tmp_path / "a.md").read_text().split("\n## ")[1:]
    assert "| device" in machine and "can be compiled" in machine
    assert "It failed, with status 2." in training and "nowhere.npz" in output.stderr


def test_a_part_that_runs_out_of_time_keeps_its_rows_and_a_failed_check_is_named(monkeypatch):
    def run(command, timeout):
        Path(command[-1].removeprefix("--rows=")).write_text('{"passed": false}\n')
        raise subprocess.TimeoutExpired(command, timeout)

    monkeypatch.setattr(evidence.subprocess, "run", run)
    rows, trouble = evidence.in_another_process("checks", 7)
    assert rows == [{"passed": False}]
    assert "A form differs" in trouble and "stopped after 7 s" in trouble


def test_the_evidence_replaces_no_other_file(tmp_path, monkeypatch, capsys):
    (notes := tmp_path / "notes.md").write_text("Mine.")
    monkeypatch.setattr(sys, "argv", ["evidence", f"--output={notes}"])
    with pytest.raises(SystemExit):
        evidence.main()
    assert "not overwritten" in capsys.readouterr().err
    assert notes.read_text() == "Mine."


def test_a_pack_holds_the_data_and_the_wheels_that_the_other_machine_lacks(tmp_path, monkeypatch):
    def pip(command, check):
        (wheels := tmp_path / "pack" / "wheels").mkdir(parents=True)
        for name in ("capsjax-1", "ml_collections-1.1", "tqdm-4"):
            (wheels / f"{name}-py3-none-any.whl").touch()

    monkeypatch.setattr(pack.subprocess, "run", pip)
    (freeze := tmp_path / "freeze.txt").write_text("ML-Collections==1.1\n-e .\ncapsjax==0.1\n")
    (data := tmp_path / "my data.npz").write_bytes(b"images")
    pack.pack(folder := tmp_path / "pack", [], data, pack.pins_in(freeze))
    assert sorted(x.name[:4] for x in (folder / "wheels").iterdir()) == ["caps", "tqdm"]
    assert (folder / "data" / data.name).read_bytes() == b"images"
    assert "'--data=data/my data.npz'" in (folder / "run.sh").read_text()
    assert (folder / "benchmarks" / "evidence.py").exists()

"""The script that sets runs of the paper's recipes against its figures."""

import json

import pytest

from benchmarks import paper
from capsjax.errors import InputError


def write_run(folder, *accuracies):
    folder.mkdir(parents=True)
    rows = [{"step": 5, "epoch": 0.5, "accuracy": 0.99}] + [
        {"step": 10 * epoch, "epoch": float(epoch), "validation_accuracy": accuracy}
        for epoch, accuracy in enumerate(accuracies, 1)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["paper"])
    write_run(tmp_path / "runs/cifar10_paper", 0.5, 0.8, 0.79, 0.85, 0.84)
    write_run(tmp_path / "runs/cifar10_paper_modified", 0.6, 0.7995)
    return tmp_path / "runs"


def test_it_gives_the_first_epoch_at_the_mark_and_the_best_one(runs, capsys):
    paper.main()
    assert capsys.readouterr().out.splitlines() == [
        "base, 5 epochs: 80% at epoch 2 (the paper: 17); "
        "best 85.00% at epoch 4 (the paper: 88.35% at 81)",
        "modified, 2 epochs: 80% not yet (the paper: 13); "
        "best 79.95% at epoch 2 (the paper: 91.17% at 137)",
    ]


def test_it_replaces_its_own_plot_and_no_other_file(runs):
    output = runs.parent / "paper_curves.png"
    paper.main()
    paper.main()
    assert output.read_bytes().startswith(b"\x89PNG")
    output.write_text("Mine.")
    with pytest.raises(InputError, match="not overwritten"):
        paper.main()
    assert output.read_text() == "Mine."


def test_it_names_a_run_that_is_missing(runs, capsys):
    (runs / "cifar10_paper_modified/metrics.jsonl").unlink()
    with pytest.raises(SystemExit):
        paper.main()
    assert "cifar10_paper_modified holds no run" in capsys.readouterr().err

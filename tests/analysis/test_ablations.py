"""`compare --vary`, and the files that it leaves for a paper."""

import argparse
import csv
import json

import numpy as np
import pytest

from capsjax.analysis import paper_files, verdicts
from capsjax.analysis.paired_runs import Workdir
from capsjax.cli import varying
from capsjax.cli.main import main
from capsjax.tasks.estimates import Mean
from capsjax.tasks.tables import Cell, Table

from helpers import ROOT, examples, plan_of, tiny_config, write_npz

TINY = "--config=affine_digits --config.model.channels=4,8 --config.model.dim=4 --steps=4 --seeds=2"


def test_several_keys_make_a_grid_and_brackets_hold_a_list():
    options = argparse.Namespace(
        vary=["model.dims=(4, 8),[8]", "config.remat=false, true"], overrides={}
    )
    assert list(varying.combinations(options).values()) == [
        {"model.dims": dims, "remat": remat}
        for dims in ("(4, 8)", "[8]")
        for remat in ("false", "true")
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("model.iterations=3", "two or more values"),
        ("model.iteration=1,3", "closest is 'model.iterations'"),
        ("model.iterations=1,x", "model.iterations"),
        ("model.dim=2,4", "set twice"),
        ("seed=0,1", "Set --seeds"),
        ("epochs=1,2", "steps would take the place"),
    ],
)
@pytest.mark.usefixtures("plain_convolutions")
def test_a_mistake_is_named_before_anything_is_trained(flags, message, npz, tmp_path, capsys):
    command = ["compare", *TINY.split(), f"--data={npz}", f"--workdir={tmp_path}"]
    assert main([*command, "--vary", flags]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_tables_share_their_runs_and_a_wider_ablation_trains_only_what_is_new(npz, tmp_path):
    def compare(flags):
        command = ["compare", *TINY.split(), f"--data={npz}", f"--workdir={tmp_path}"]
        assert main(command + flags.split()) == 0
        return {x: x.stat().st_mtime_ns for x in tmp_path.glob("*/seed*/result.json")}

    runs = compare("--rules sharp --vary model.iterations=3,2")
    assert {x.parts[-3] for x in runs} == {
        "sharp_3",
        "uniform",
        "cnn",
        "sharp_3,model.iterations=2",
    }
    main_rows, rows = (
        json.loads((tmp_path / x).read_text()) for x in ("compare.json", "ablation.json")
    )
    assert rows[0]["scores"] == main_rows[0]["scores"]
    assert [x["variant"] for x in rows] == ["model.iterations=3", "model.iterations=2"]
    assert rows[0]["flops"] > rows[1]["flops"] > main_rows[1]["flops"]
    assert rows[1]["gain"] == pytest.approx(rows[1]["score"] - rows[0]["score"])
    _, second = csv.DictReader((tmp_path / "ablation_table.csv").read_text("utf-8").splitlines())
    assert float(second["MFLOPs"]) == rows[1]["flops"] / 1e6
    assert r"sharp\_3" in (tmp_path / "compare_table.tex").read_text()

    assert main(["robustness", str(tmp_path), "--noise", "0"]) == 0
    points = json.loads((tmp_path / "robustness.json").read_text())["robustness"]
    assert [(x["run"], x["score"]) for x in points] == [
        (x["variant"], pytest.approx(x["score"])) for x in main_rows
    ]

    # A run that differs only in a key that may change when it resumes is another run too.
    later = compare("--vary model.iterations=3,2 --vary remat=false,true")
    assert runs.items() < later.items() and len(later) == len(runs) + 4
    assert len(json.loads((tmp_path / "compare.json").read_text())) == 4


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_the_model_and_the_data_may_be_varied_too(npz, tmp_path, capsys):
    other = write_npz(tmp_path / "other.npz", x_test=None, y_test=None)
    flags = f"--vary data.source={npz},{other} model.name=shallow_cnn,resnet --steps=2 --seeds=2"
    assert (
        main(["compare", "--config=affine_digits", *flags.split(), f"--workdir={tmp_path}/w"]) == 0
    )
    rows = json.loads((tmp_path / "w/compare.json").read_text())
    assert [x["is_paired"] for x in rows] == [True, True, False, False]
    assert rows[0]["weights"] == rows[2]["weights"] != rows[1]["weights"]
    assert "On other test images" in capsys.readouterr().out


def test_on_other_cases_a_difference_has_the_noise_of_both():
    def measured(right):
        return verdicts.Measured([Mean.of(right, np.ones(len(right)), np.arange(len(right)))] * 2)

    half = (
        measured(np.arange(4000) % 2).against(measured(np.arange(1000) % 2), 0.05, False).half_width
    )
    assert half == pytest.approx(1.96 * (0.25 / 4000 + 0.25 / 1000) ** 0.5, rel=0.02)


def test_names_stay_text_in_markdown_and_latex():
    table = Table(["a|b", "%"], [[Cell.of(r"[x]<i>\input{y}_$"), Cell.of("1 ± 2")]])
    markdown, latex = paper_files.as_markdown(table, for_a_file=True), paper_files.as_latex(table)
    assert r"a\|b" in markdown and r"\[x]\<i>\\input{y}\_\$" in markdown
    assert r"\input" not in latex and r"1 $\pm$ 2" in latex and latex.isascii()


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions", "own_registries")
def test_runs_of_a_rule_that_has_changed_since_are_not_used(npz, tmp_path, capsys):
    def compare(source):
        (tmp_path / "rule.py").write_text(source, "utf-8")
        flags = f"--import={tmp_path}/rule.py --config.model.rule=nearest --vary steps=1,2"
        return main(["compare", *f"{TINY} {flags} --data={npz} --workdir={tmp_path}/w".split()])

    [source] = examples(ROOT / "docs" / "paper.md")
    assert compare(source) == compare(f"# A comment.\n{source}".replace("spread", "width")) == 0
    assert compare(source.replace("1e-6", "1e-5")) == 2
    assert "steps=1 were trained when your rule" in capsys.readouterr().err


@pytest.mark.usefixtures("plain_convolutions")
def test_a_run_that_cannot_be_opened_is_no_obstacle_to_other_variants(npz, tmp_path):
    (tmp_path / "other/seed0").mkdir(parents=True)
    (tmp_path / "other/seed0/config.json").write_text('{"format_version": 99}')
    variant = Workdir(tmp_path).variant("a/b, c", plan_of(tiny_config(npz)), None)
    assert variant.home.parent == tmp_path and variant.home.name.startswith("a_b,c_")

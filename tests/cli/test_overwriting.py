"""What a user has stored is never overwritten."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import capsjax
from capsjax.cli.main import main
from capsjax.outputs import require_replaceable_results, write_plot

from helpers import as_flags, contents, save_image, tiny_config

pytestmark = pytest.mark.slow

BENCH = "bench --rules uniform --sizes 2x2-2x2 --batch 1 --seconds 0 --no-sweeps --no-checks"
COMMANDS = {
    "out.csv": "predict {run} {data}/a/p00",
    "out.safetensors": "export {run}",
    "out.stablehlo": "export {run}",
    "out.onnx": "export {run}",
    "out.html": "report {run}",
    "out.json": BENCH,
}


@pytest.fixture
def write(folder_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "jax.config.update", lambda *_: None
    )  # `bench` turns off the compile cache.
    monkeypatch.setattr("capsjax.analysis.report.Report.sections", [])
    paths = {name: folder_run / name for name in ("run", "data")}
    return lambda name: main(
        [*(x.format(**paths) for x in COMMANDS[name].split()), f"--output={name}"]
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_replaces_an_empty_file_and_its_own_output_only(write, name, tmp_path, capsys):
    if name.endswith(".onnx"):
        pytest.importorskip("jax2onnx")
    for content in (b"path,label\na.png,cat\n", bytes(range(256))):
        (tmp_path / name).write_bytes(content)
        assert write(name) == 2
        assert f"{name} exists and is not what this command writes" in capsys.readouterr().err
        assert (tmp_path / name).read_bytes() == content
    (tmp_path / name).write_bytes(b"")
    assert [write(name), write(name)] == [0, 0]
    assert (tmp_path / name).stat().st_size > 0


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace('.png","a"', '.png","b"', 1),
        lambda text: text.replace("\n", ',"checked"\n'),
        lambda text: text.replace('"', ""),
    ],
)
def test_predictions_that_a_user_has_worked_on_are_kept(write, tmp_path, edit):
    assert write("out.csv") == 0
    (tmp_path / "out.csv").write_text(edit((tmp_path / "out.csv").read_text()))
    assert write("out.csv") == 2


def test_other_weights_are_kept(write):
    safetensors.numpy.save_file({"a": np.ones(2)}, "out.safetensors")
    assert write("out.safetensors") == 2


@pytest.mark.parametrize("name", ["model.safetensors", "link.safetensors"])
def test_a_model_is_never_exported_over_itself(finished_run, tmp_path, name):
    capsjax.export(capsjax.load(finished_run), path := tmp_path / "model.safetensors")
    (tmp_path / "link.safetensors").symlink_to(path)
    before = contents(tmp_path)
    with pytest.raises(capsjax.InputError, match="is an input"):
        capsjax.export(capsjax.load(tmp_path / name), path, half=True)
    assert contents(tmp_path) == before


def test_a_picture_beside_the_results_is_kept_unless_it_is_their_plot(tmp_path):
    from matplotlib.figure import Figure

    results, plot = tmp_path / "a.json", tmp_path / "a.png"
    write_plot(plot, Figure())
    require_replaceable_results(results, bool)
    Figure().savefig(plot)
    with pytest.raises(capsjax.InputError, match="a.png exists"):
        require_replaceable_results(results, bool)
    results.write_text("[1]")
    require_replaceable_results(results, bool)
    save_image(plot, np.zeros((2, 2), np.uint8))
    with pytest.raises(capsjax.InputError, match="a.png exists"):
        require_replaceable_results(results, bool)


def test_compare_keeps_other_results_and_says_so_before_it_trains(npz, tmp_path):
    (tmp_path / "compare.json").write_text(json.dumps({"mine": 1}))
    assert main(["compare", *as_flags(tiny_config(npz)), f"--workdir={tmp_path}"]) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["compare.json"]


def test_a_class_folder_cannot_become_a_run_folder(folder_run, tmp_path):
    data = shutil.copytree(folder_run / "data", tmp_path / "data")
    with pytest.raises(capsjax.InputError, match="holds some of the data"):
        capsjax.train_and_evaluate(tiny_config(data), data / "a")

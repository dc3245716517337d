"""A user's own model and rule, from the manual's examples to fields of every kind."""

import csv
import dataclasses
import enum
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal
from unittest import mock

import flax.linen as nn
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import capsjax
from capsjax import analysis
from capsjax.analysis import compare
from capsjax.cli.main import main
from capsjax.data.sources import load_dataset
from capsjax.models.layout import head_of, layers_of
from capsjax.runs.description import Description
from capsjax.settings.parsing import overridden, parse
from capsjax.training import preparation
from capsjax.training.plan import make_plan
from capsjax.training.preparation import Preparer
from capsjax.views.preprocessing import Preprocessing

from helpers import (
    ROOT,
    assert_close,
    easy_images,
    examples,
    plan_of,
    python,
    save_image,
    tiny_config,
    write_npz,
)

pytestmark = pytest.mark.usefixtures("own_registries")

MODEL = examples(ROOT / "docs" / "your-model.md")[0]
RULE = "import capsjax\n" + examples(ROOT / "docs" / "routing.md")[2].partition("\nconfig =")[0]
DATA = IMAGES, LABELS = easy_images(60)
IMPORTS = ["--import=mine.py", "--import", "rule.py"]
RECIPE = ["--model=mine", "--data=easy.npz", "--steps=60", "--config.model.width=16"]
RECIPE += ["--config.augment.shift=0", "--config.optimizer.name=adam"]
RECIPE += ["--config.optimizer.learning_rate=0.01"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Holds the two files and `runs/mine_easy`, which a process of its own has trained."""
    home = tmp_path_factory.mktemp("own_model")
    (home / "mine.py").write_text(MODEL)
    (home / "rule.py").write_text(RULE)
    write_npz(home / "easy.npz")
    python("-m", "capsjax", "train", *IMPORTS, *RECIPE, "--config.model.rule=forgetful", cwd=home)
    return home


@pytest.fixture
def home(trained, monkeypatch):
    monkeypatch.chdir(trained)
    monkeypatch.setattr("sys.path", list(sys.path))
    return trained


@pytest.mark.parametrize(
    ("flags", "unknown"), [([], "model 'mine'"), (IMPORTS[:1], "routing rule 'forgetful'")]
)
def test_without_its_file_a_run_says_what_to_pass(home, flags, unknown, capsys):
    for command in (["evaluate", "runs/mine_easy"], ["train", "--workdir=runs/mine_easy"]):
        assert main([*command, *flags]) == 2
        [line] = capsys.readouterr().err.splitlines()
        assert f"Unknown {unknown}" in line
        assert "--import=FILE.py" in line


def test_it_is_evaluated_and_predicts_from_a_model_file(home, capsys):
    assert main(["evaluate", "runs/mine_easy", *IMPORTS]) == 0
    assert "(13 of 13)" in capsys.readouterr().out
    assert main(["export", "runs/mine_easy", "--output=mine.safetensors", *IMPORTS]) == 0
    save_image(home / "two.png", IMAGES[2])
    assert main(["predict", "mine.safetensors", "two.png", "--output=out.csv", *IMPORTS]) == 0
    assert list(csv.reader((home / "out.csv").read_text().splitlines()))[1][:2] == ["two.png", "2"]
    weights = capsjax.load("mine.safetensors").variables["params"]
    assert weights["Conv_0"]["bias"].shape == (16,)
    assert weights["DenseCaps_0"]["sharpness"] != 3  # The rule's own weight has been trained.


@pytest.mark.slow
@pytest.mark.parametrize("path", ["mine.stablehlo", "mine.onnx"])
def test_it_is_exported_for_any_batch_although_it_asks_for_the_length(home, path):
    if path.endswith("onnx"):
        pytest.importorskip("jax2onnx")
    for _ in range(2):  # The second time, it must know the file for its own.
        assert main(["export", "runs/mine_easy", f"--output={path}", *IMPORTS]) == 0
    images = np.float32(IMAGES[:5] / 255)
    if path.endswith("onnx"):
        [scores] = (
            pytest.importorskip("onnxruntime").InferenceSession(path).run(None, {"images": images})
        )
    else:
        scores = jax.export.deserialize(bytearray((home / path).read_bytes())).call(images)
    assert_close(scores, capsjax.load("runs/mine_easy").predict(images), 1e-4)


@pytest.mark.slow
def test_it_gets_a_report_with_its_couplings_and_health(home):
    assert main(["report", "runs/mine_easy", *IMPORTS]) == 0
    page = (home / "runs/mine_easy/report.html").read_text("utf-8")
    assert "<h2>Couplings" in page
    assert "DenseCaps_0" in page


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_compare_sets_its_rule_prepares_the_data_once_and_resumes(home, monkeypatch, capsys):
    monkeypatch.setattr(preparation, "load_dataset", load := mock.Mock(wraps=load_dataset))
    monkeypatch.setattr(Preprocessing, "fit", fit := mock.Mock(wraps=Preprocessing.fit))
    command = ["compare", *IMPORTS, *RECIPE, "--rules=forgetful", "--seeds=2", "--steps=3"]
    assert main(command) == 0
    assert capsys.readouterr().out.startswith("6 of 6 runs are left, likely to take about")
    assert (load.call_count, fit.call_count) == (1, 1)
    rows = json.loads((results := home / "runs/compare_easy/compare.json").read_text())
    assert [row["variant"] for row in rows] == ["forgetful_3", "uniform", "cnn"]
    assert main(command) == 0
    assert "runs are left" not in capsys.readouterr().out
    assert json.loads(results.read_text()) == rows
    for variant, routes in (("forgetful_3", True), ("uniform", False)):
        model = capsjax.load(f"runs/compare_easy/{variant}/seed0")
        health = analysis.capsule_health(model, IMAGES[:8])["DenseCaps_0"]
        assert (health["variation"] > 1e-4, health["changed"] is not None) == (routes, routes)


def test_fine_tuning_renews_its_last_routed_layer(home):
    exec(MODEL + RULE, {})
    plan = plan_of(tiny_config("", "mine", init_from="runs/mine_easy"), DATA)
    assert {path[1] for path in plan.inherited} == {"Conv_0"}


@pytest.mark.parametrize("file", ["gone.py", "easy.npz"])
def test_import_takes_python_files_only(file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "easy.npz").touch()
    assert main(["bench", f"--import={file}"]) == 2
    assert f"{file} is none" in capsys.readouterr().err


class Pool(enum.Enum):
    MEAN, MAX = "mean", "max"


class Fields(capsjax.Model):
    num_classes: int
    depth: int
    offset: float = -1.5
    rate: float | None = None
    label: str | None = None
    names: Sequence[str] = ()
    kernels: tuple[tuple[int, int], ...] = ((3, 3),)
    sizes: list[int] = dataclasses.field(default_factory=lambda: [1])
    table: dict[str, Any] = dataclasses.field(default_factory=dict)
    mode: Literal["a", "b"] = "a"
    mislabelled: int = 0.5
    limit: float = float("inf")
    later: "int" = 1
    activation: Callable = nn.relu
    param_dtype: Any = jnp.float32
    pool: Pool = Pool.MEAN
    kernel_init: Callable = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, images, labels=None, *, train=False):
        dense = nn.Dense(self.num_classes, param_dtype=self.param_dtype)
        return capsjax.Output(nn.sigmoid(dense(images.mean((1, 2)))))


def with_fields(**texts):
    capsjax.register_model("fields", Fields)
    texts = {f"model.{name}": text for name, text in ({"depth": "2"} | texts).items()}
    return overridden(parse(capsjax.get_config("fields")), texts)


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        ("depth", "-3", -3),
        ("offset", "-2", -2.0),
        ("rate", "0.1", 0.1),
        ("rate", "none", None),
        ("label", "Big", "Big"),
        ("label", "7", "7"),
        ("names", "Cat, dog", ("Cat", "dog")),
        ("kernels", "[(1, 2), (3, 4)]", ((1, 2), (3, 4))),
        ("sizes", "4", (4,)),
        ("table", "{'A': [1]}", {"A": (1,)}),
        ("mode", "b", "b"),
        ("mislabelled", "0.25", 0.25),
        ("later", "2.0", 2),
        ("activation", "gelu", nn.gelu),
        ("param_dtype", "bfloat16", jnp.bfloat16),
        ("pool", "MAX", Pool.MAX),
    ],
)
def test_a_field_of_any_kind_is_a_config_key_and_is_stored(field, text, value):
    stored = make_plan(with_fields(**{field: text}), Preparer(DATA)).description.to_json()
    model = Description.from_json(stored, "config.json").build_model()
    assert (getattr(model, field), type(getattr(model, field))) == (value, type(value))
    assert (model.num_classes, model.limit, model.kernel_init) == (3, np.inf, Fields.kernel_init)


def test_weights_in_bfloat16_are_saved_and_exported(tmp_path):
    capsjax.register_model("fields", Fields)
    config = tiny_config("", "fields", model__depth=1, model__param_dtype="bfloat16")
    capsjax.train_and_evaluate(config, tmp_path, DATA)
    capsjax.export(model := capsjax.load(tmp_path), path := tmp_path / "model.safetensors")
    assert model.variables["params"]["Dense_0"]["kernel"].dtype == jnp.bfloat16
    assert_close(capsjax.load(path).predict(IMAGES), model.predict(IMAGES))


def test_in_python_a_function_may_be_given_as_itself():
    capsjax.register_model("fields", Fields)
    config = capsjax.get_config("fields")
    config.model.update(depth=1, activation=nn.tanh)
    config.model.table = {"a": 1}
    model = plan_of(config, DATA).trainer.model
    assert (model.activation, model.table) == (nn.tanh, {"a": 1})


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"depth": "None"}, "model.depth has no default"),
        ({"depth": "deep"}, "model.depth must be a whole number"),
        ({"mode": "c"}, "Choose from: a, b"),
        ({"activation": "os.system"}, "Choose from: relu"),
        ({"kernel_init": "zeros"}, "Set it in the class"),
        ({"table": "{'a': {1, 2}}"}, "stores its config as JSON"),
        ({"rule": "optim"}, "has no routed layer"),
    ],
)
def test_a_wrong_value_is_named(texts, message):
    with pytest.raises(capsjax.InputError, match=message):
        make_plan(with_fields(**texts), Preparer(DATA))


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("capsnet", Fields, "built-in"),
        ("a/b", Fields, "letters, digits"),
        ("mine", nn.Dense, "subclass of capsjax.Model"),
        ("mine", type("Odd", (Fields,), {"tasks": "masks"}), "must be a tuple"),
        ("mine", type("Odd", (Fields,), {"rule_fields": ("ruel",)}), "Unknown field 'ruel'"),
    ],
)
def test_a_wrong_registration_is_named(name, given, message):
    with pytest.raises(capsjax.InputError, match=message):
        capsjax.register_model(name, given)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda x: x, "must return a capsjax.Output"),
        (lambda x: capsjax.Output(x[:, :2]), r"scores of wrong must have the shape \[1, 3\]"),
        (lambda x: capsjax.Output(x, reconstruction=x), "the reconstruction of wrong must"),
    ],
)
def test_an_output_that_breaks_the_contract_is_named(output, message):
    class Wrong(capsjax.Model):
        @nn.compact
        def __call__(self, images, labels=None, *, train=False):
            return output(nn.Dense(3)(images[:, 0, 0]))

    capsjax.register_model("wrong", Wrong)
    with pytest.raises(capsjax.InputError, match=message):
        plan_of(capsjax.get_config("wrong"), DATA)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        return capsjax.ConvCaps(2, 4, "optim", 2, stride=2)(x)


class Draw(nn.Module):
    @nn.compact
    def __call__(self, poses):
        return nn.sigmoid(nn.Dense(64)(poses)).reshape(-1, 8, 8, 1)


class Full(capsjax.Model):
    """In the style of `setup`, with a block, batch norm, dropout and a decoder."""

    num_classes: int = 10
    decoder_layers = ("draw",)

    def setup(self):
        self.stem, self.norm = nn.Conv(8, (3, 3), 2), nn.BatchNorm(axis_name=self.axis_name)
        self.dropout, self.block, self.draw = nn.Dropout(0.2), Block(), Draw()
        self.head = capsjax.DenseCaps(self.num_classes, 4, iterations=2)

    def __call__(self, images, labels=None, *, train=False):
        x = self.norm(self.stem(images), use_running_average=not train)
        x = self.dropout(x, deterministic=not train).reshape(-1, 4, 4, 2, 4)
        classes = self.head(self.block(capsjax.squash(x)))
        drawn = self.draw(classes.poses.reshape(len(x), -1))
        return capsjax.Output(classes.activations, classes.poses, drawn)


def test_a_forced_rule_reaches_every_routed_layer_and_no_other_model():
    capsjax.register_model("full", Full)
    for options, rules in (({"rule": "em"}, ["em", "em"]), ({}, ["optim", "dynamic"])):
        model = capsjax.create_model("full", **options)
        assert [x.rule for x in layers_of(model, (8, 8, 1)) if x.rule] == rules
    assert head_of(model, (8, 8, 1)) == "head"


@pytest.mark.slow
def test_a_fuller_model_trains_and_is_looked_into(tmp_path):
    capsjax.register_model("full", Full)
    config = tiny_config("", "full", steps=100, remat=True, accumulation=2, model__rule="dynamic")
    assert capsjax.train_and_evaluate(config, tmp_path, DATA)["test_accuracy"] == 1
    model = capsjax.load(tmp_path)
    assert list(analysis.capsule_health(model, IMAGES[:4])) == ["block/ConvCaps_0", "head"]
    assert analysis.plot_pose_sweep(model, IMAGES[0])
    assert analysis.plot_couplings(model, IMAGES)
    plan = plan_of(config, DATA)
    assert plan.trainer.parameters - compare.encoder_weights(plan) == 13 * 64


def test_compare_refuses_a_model_with_a_layer_that_ignores_its_rule():
    class Partly(Full):
        rule: str = "dynamic"

    capsjax.register_model("partly", Partly)
    with pytest.raises(capsjax.InputError, match="block/ConvCaps_0 does not follow"):
        compare.variants(parse(tiny_config("", "partly")), Preparer(DATA), ["uniform"], [1])

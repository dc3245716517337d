"""Training on a pretrained body, frozen or not, and using the result."""

import dataclasses
import json
import shutil
from pathlib import Path
from unittest import mock

import chex
import jax
import numpy as np
import pytest

import capsjax
from capsjax.cli.main import main
from capsjax.models.backbones import published
from capsjax.ops import forms
from capsjax.rows import Rows
from capsjax.training import backbone
from capsjax.training.summary import summary
from capsjax.views.feature_store import FeatureStore

import bodies
from helpers import assert_close, easy_images, newest_variables, plan_of, stop_after, tiny_config

pytestmark = pytest.mark.usefixtures("plain_convolutions")


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    return bodies.write_dinov2(tmp_path_factory.mktemp("dinov2"))


def on_body(body, source="", model="backbone_caps", **changes):
    usual = {"model__backbone": str(body), "model__size": 16, "steps": 40}
    return tiny_config(source, model, **usual | changes)


def published_params(body):
    return published.read_variables(str(body), published.read_architecture(str(body)))["params"]


@pytest.fixture(scope="module")
def run(npz, tmp_path_factory):
    """Its backbone is gone."""
    home = tmp_path_factory.mktemp("frozen")
    capsjax.train_and_evaluate(on_body(bodies.write_dinov2(home / "body"), npz), home / "run")
    shutil.rmtree(home / "body")
    return home / "run"


def test_a_frozen_run_opens_whole_without_its_backbone(run, dinov2):
    model, result = capsjax.load(run), json.loads((run / "result.json").read_text())
    assert model.evaluate().accuracy == result["test_accuracy"] == 1
    chex.assert_trees_all_equal(model.variables["params"]["body"], published_params(dinov2))
    assert result["parameters"] == sum(x.size for x in jax.tree.leaves(model.variables["params"]))
    assert "body" not in newest_variables(run)["params"]


def features_of(plan):
    return plan.view.held(plan.dataset.splits["train"])


def test_the_head_is_trained_on_what_the_whole_model_sees(dinov2, npz):
    plan = plan_of(on_body(dinov2, npz))
    architecture = published.read_architecture(str(dinov2))
    variables = published.read_variables(str(dinov2), architecture)
    for split in plan.dataset.splits.values():
        images = jax.image.resize(split.images[:] / 255, (len(split), 16, 16, 1), "linear")
        normalised = (images - np.array(bodies.MEAN)) / np.array(bodies.STD)
        seen = jax.jit(published.build(architecture).apply)(variables, normalised)
        ours = plan.view.held(split).images[:]
        assert_close(ours[..., :8], seen.map, 1e-4)
        assert_close(ours[:, 1, 2, 8:], seen.whole, 1e-4)


def test_features_are_computed_once_for_any_head_or_split_of_the_same_body(dinov2, tmp_path):
    data, compute = easy_images(30, seed=5), FeatureStore._compute

    def computes(body, **changes):
        with mock.patch.object(FeatureStore, "_compute", autospec=True) as spy:
            spy.side_effect = compute
            features_of(plan_of(on_body(body, **changes), data))
        return spy.called

    assert computes(dinov2)
    assert not computes(dinov2, model="backbone_linear", seed=1, data__validation_fraction=0.4)
    assert computes(dinov2, model__size=12)
    assert computes(bodies.write_dinov2(tmp_path, seed=1))


def test_the_head_does_not_grow_with_the_image(dinov2):
    plans = [plan_of(on_body(dinov2, model__size=x), easy_images(30, side=x)) for x in (8, 80)]
    assert plans[0].trainer.parameters == plans[1].trainer.parameters


@pytest.mark.parametrize(
    ("on_cpu", "count", "frozen"), [(True, 1500, True), (False, 1500, False), (False, 500, True)]
)
def test_the_run_decides_from_the_device_and_the_data(dinov2, on_cpu, count, frozen):
    config = on_body(dinov2, data__find_copies=False)
    with mock.patch.object(backbone, "forms", mock.Mock(forms, on_cpu=lambda: on_cpu)):
        plan = plan_of(config, easy_images(count, side=64))
    assert plan.settings.model.options["frozen"] == bool(plan.view.digest) == frozen
    assert bool(plan.settings.augment.crop) != frozen


@pytest.mark.parametrize(
    ("convert", "mean"),
    [
        (lambda x: x, 0.52),
        (lambda x: x // 8, 0.06),
        (lambda x: x * np.uint16(257), 0.52),
        (lambda x: x * np.uint16(16), 0.45),
        (lambda x: x * 10.0 - 1000, 0.45),
        (lambda x: np.tile(x // 8, 4), 0.45),
    ],
)
def test_only_unusual_images_are_given_the_levels_of_a_photo(dinov2, convert, mean):
    images, labels = easy_images(30)
    plan = plan_of(on_body(dinov2), (convert(images), labels))
    assert plan.view.preprocessing(convert(images)).mean() == pytest.approx(mean, abs=0.005)


@pytest.mark.parametrize(("channels", "passes"), [(2, 1), (4, 2), (40, 5)])
def test_every_band_reaches_the_head(dinov2, channels, passes):
    images, labels = easy_images(30)
    frozen = plan_of(on_body(dinov2), (np.tile(images, channels), labels)).view
    one_band_each = np.eye(channels + 1, channels, dtype=np.float32)[:, None, None]
    images = np.tile(one_band_each, (1, 8, 8, 1))
    see = jax.jit(lambda *x: frozen.model.apply(*x, method="features"))
    seen = np.asarray(see(frozen.variables(), images))
    assert seen.shape[-1] == 16 * passes
    assert (abs(seen[:-1] - seen[-1]).max((1, 2, 3)) > 0.01).all()


@pytest.mark.slow
@pytest.mark.parametrize("rule", capsjax.list_rules())
def test_it_learns_under_every_rule(dinov2, npz, tmp_path, rule):
    config = on_body(dinov2, npz, model__rule=rule, model__iterations=2, steps=100)
    assert capsjax.train_and_evaluate(config, tmp_path)["test_accuracy"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "frozen"), [(bodies.write_dinov2, False), (bodies.write_resnet, True)]
)
def test_in_each_step_a_body_moves_at_its_lower_rate_or_not_at_all(write, frozen, npz, tmp_path):
    body = write(tmp_path / "body")
    changes = {"model__frozen": frozen, "augment__shift": 0.2, "optimizer__body_rate_factor": 0.1}
    changes["remat"] = not frozen
    capsjax.train_and_evaluate(on_body(body, npz, steps=1, **changes), tmp_path / "run")
    after = capsjax.load(tmp_path / "run").variables["params"]["body"]
    moves = jax.tree.leaves(jax.tree.map(np.subtract, after, published_params(body)))
    # Adam's first step is as long as its rate.
    assert max(abs(x).max() for x in moves) == pytest.approx(0 if frozen else 0.001, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True])
def test_a_run_resumes_bit_for_bit_when_its_backbone_is_gone(frozen, npz, tmp_path):
    body = (bodies.write_resnet if frozen else bodies.write_dinov2)(tmp_path / "body")
    changes = {"model__frozen": frozen, "optimizer__averaging": 0.9}
    config = on_body(body, npz, steps=4, checkpoint_every_steps=2, **changes)
    capsjax.train_and_evaluate(config, tmp_path / "unbroken")
    stop_after(2, config, tmp_path / "run")
    shutil.rmtree(body)
    with mock.patch.dict("os.environ", CAPSJAX_CACHE=str(tmp_path / "empty")):
        assert main(["train", f"--workdir={tmp_path / 'run'}"]) == 0
    chex.assert_trees_all_equal(*(newest_variables(tmp_path / x) for x in ("run", "unbroken")))


@pytest.mark.slow
def test_a_damaged_body_is_named_and_written_again_from_the_same_weights_only(npz, tmp_path):
    config, run = on_body(bodies.write_dinov2(tmp_path / "body"), npz, steps=2), tmp_path / "run"
    capsjax.train_and_evaluate(config, run)
    whole = (run / "backbone.safetensors").read_bytes()
    (run / "backbone.safetensors").write_bytes(whole[:-4] + bytes(4))
    with pytest.raises(capsjax.InputError, match="backbone.safetensors is missing or damaged"):
        capsjax.load(run)
    bodies.write_dinov2(tmp_path / "body", seed=1)
    with pytest.raises(capsjax.InputError, match="other weights than when the run started"):
        capsjax.train_and_evaluate(config, run)
    bodies.write_dinov2(tmp_path / "body")
    capsjax.train_and_evaluate(config, run)
    assert (run / "backbone.safetensors").read_bytes() == whole


@pytest.mark.slow
@pytest.mark.parametrize("write", [bodies.write_dinov2, bodies.write_resnet])
def test_exports_hold_the_body_and_not_its_path(write, npz, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    config = on_body(write(tmp_path / "secret" / "body"), npz, model__size=40, model__grid=3)
    capsjax.train_and_evaluate(config, tmp_path / "run")
    shutil.rmtree(tmp_path / "secret")
    model, images = capsjax.load(tmp_path / "run"), np.float32(easy_images(5)[0] / 255)
    for kind in ("safetensors", "stablehlo", "onnx"):
        capsjax.export(model, tmp_path / f"model.{kind}")
        assert b"secret" not in (tmp_path / f"model.{kind}").read_bytes()
    expected = model.predict(images)
    assert_close(capsjax.load(tmp_path / "model.safetensors").predict(images), expected)
    exported = jax.export.deserialize(bytearray((tmp_path / "model.stablehlo").read_bytes()))
    assert_close(exported.call(images), expected, 1e-4)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(session.run(None, {"images": images})[0], expected, 1e-4)


@pytest.mark.slow
def test_the_report_shows_the_head(run, tmp_path):
    assert main(["report", str(run), f"--output={tmp_path / 'report.html'}"]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "<h2>Couplings" in page and "<td>classes" in page


@pytest.mark.slow
def test_compare_sets_a_linear_head_beside_the_capsules(dinov2, npz, tmp_path):
    flags = [f"--data={npz}", f"--backbone={dinov2}", "--config.model.size=16", "--steps=3"]
    assert main(["compare", *flags, "--rules=dynamic", "--seeds=2", f"--workdir={tmp_path}"]) == 0
    rows = json.loads((tmp_path / "compare.json").read_text())
    assert [row["variant"] for row in rows] == ["dynamic_3", "uniform", "linear"]
    files = list(tmp_path.rglob("backbone.safetensors"))
    assert len(files) == 6 and all(file.samefile(files[0]) for file in files)


@pytest.mark.slow
def test_a_frozen_run_can_be_the_parent_of_a_fine_tuned_one(run, dinov2, npz, tmp_path):
    flags = [f"--data={npz}", f"--init={run}", "--config.model.frozen=false", "--steps=1"]
    assert main(["train", *flags, f"--workdir={tmp_path}"]) == 0
    body = capsjax.load(tmp_path).variables["params"]["body"]
    assert_close(body, published_params(dinov2), 1e-3)
    assert (body["token"] != published_params(dinov2)["token"]).any()


def test_a_model_without_a_body_refuses_the_flag(npz, tmp_path, capsys):
    flags = [f"--data={npz}", "--backbone", "--model=capsnet", f"--workdir={tmp_path}"]
    assert main(["train", *flags]) == 2
    assert "capsnet has no pretrained body" in capsys.readouterr().err


def test_a_run_from_scratch_suggests_the_flag_only_where_it_may_help(dinov2):
    def advice(config, data):
        plan = plan_of(config, data)
        return " ".join(x for x in summary(plan, 0, Path(), None) if "pretrained" in x)

    images, labels = easy_images(30, side=32)
    assert "--backbone" in advice(tiny_config(""), (images, labels))
    assert not advice(tiny_config(""), easy_images(30))
    assert not advice(tiny_config("", "segcaps"), (images, images[..., 0] > 128))
    assert not advice(on_body(dinov2), (images, labels))


def test_folds_that_scale_their_images_differently_keep_their_features_side_by_side(dinov2):
    images, labels = easy_images(30, seed=6)
    configs = [on_body(dinov2, data__folds=2, data__fold=fold) for fold in (1, 2)]
    plans = [plan_of(config, (images * np.uint16(16), labels)) for config in configs]
    assert plans[0].view.preprocessing != plans[1].view.preprocessing
    for plan in plans:
        features_of(plan)
    with mock.patch.object(FeatureStore, "_compute") as compute:
        features_of(plan_of(configs[0], (images * np.uint16(16), labels)))
    assert not compute.called


def test_features_that_overflow_float16_are_refused(npz, tmp_path):
    plan = plan_of(on_body(bodies.write_dinov2(tmp_path), npz, dtype="float16"))
    huge = jax.tree.map(lambda x: 1e6 * x, plan.view.variables())
    with pytest.raises(capsjax.InputError, match="outgrow float16.*dtype=float32"):
        view = dataclasses.replace(plan.view, variables=lambda: huge, variables_digest="huge")
        view.held(plan.dataset.splits["train"])


@pytest.mark.slow
def test_only_what_is_learned_from_is_rounded_and_scoring_reuses_the_rest(
    npz, tmp_path, monkeypatch
):
    if not (forms.on_cpu() and forms.multiplies_in_bfloat16()):
        pytest.skip("This processor does not multiply in bfloat16.")
    config = on_body(bodies.write_dinov2(tmp_path / "body"), npz, dtype="auto")
    with jax.default_matmul_precision(None), capsjax.use_forms(conv="fused"):
        plan = plan_of(config)
        exact = dataclasses.replace(plan.view, rounds=False)
        errors = {
            name: abs(plan.view.held(x).images[:] - exact.held(x).images[:]).max()
            for name, x in plan.dataset.splits.items()
        }
        assert errors["test"] < 1e-6 and 1e-4 < errors["train"] < 0.2
        capsjax.train_and_evaluate(config, tmp_path / "run")
    model = capsjax.load(tmp_path / "run")
    expected = model.predict(model.test_split().images[:])
    monkeypatch.setattr(model, "scorer", None)
    assert_close(model.evaluate().scores, expected)


def test_changed_images_or_a_changed_body_are_not_scored_on_the_runs_features(run):
    model = capsjax.load(run)
    before, test = model.evaluate().scores, model.test_split()
    darker = dataclasses.replace(test, images=Rows.of(test.images[:] // 4))
    assert_close(model.evaluate(darker).scores, model.predict(darker.images[:]))
    params = model.variables["params"]
    changed = params | {"body": jax.tree.map(lambda x: 2 * x, params["body"])}
    model.variables = model.variables | {"params": changed}
    assert abs(model.evaluate().scores - before).max() > 0.01

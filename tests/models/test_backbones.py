"""Pretrained bodies: their features, and finding and reading their weights."""

import json
import shutil
import socket

import jax
import numpy as np
import pytest
import safetensors.numpy

import capsjax
from capsjax.models.backbones import published
from capsjax.ops.maps import average_to

import bodies
from helpers import ROOT, assert_close, normal, python

RECORDED = ROOT / "tests" / "backbone_features.json"
REAL = ("timm/resnet18.a1_in1k", "facebook/dinov2-small")
TINY = {"resnet": bodies.write_resnet, "dinov2": bodies.write_dinov2}
SIDES = ((224, 224), (99, 157))


def ours(backbone, height, width):
    """A row for each position, after that of any class token."""
    architecture = published.read_architecture(backbone)
    variables = published.read_variables(backbone, architecture)
    images = (bodies.photo(height, width) - architecture["mean"]) / architecture["std"]
    seen = jax.jit(published.build(architecture).apply)(variables, images)
    rows = seen.map.reshape(-1, seen.map.shape[-1])
    return np.asarray(rows) if seen.whole is None else np.concatenate([seen.whole, rows])


def theirs(model, height, width, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    import torch

    images = np.float32((bodies.photo(height, width) - mean) / std).transpose(0, 3, 1, 2)
    with torch.no_grad():
        if hasattr(model, "forward_features"):
            return model.eval().forward_features(torch.tensor(images))[0].flatten(1).T.numpy()
        return model.eval()(torch.tensor(images)).last_hidden_state[0].numpy()


def sketch(features):
    """A few random mixtures of all the numbers, each about as large as one of those."""
    return normal(0, 8, features.size) @ features.ravel() / features.size**0.5


def assert_as_recorded(name, features_at):
    recorded = json.loads(RECORDED.read_text())[name]
    sketches = [sketch(features_at(*sides)) for sides in SIDES]
    np.testing.assert_allclose(sketches, recorded, rtol=0, atol=1e-4)


@pytest.mark.parametrize("family", TINY)
@pytest.mark.usefixtures("plain_convolutions")
def test_a_tiny_body_gives_what_its_library_gave(family, tmp_path):
    folder = str(TINY[family](tmp_path))
    assert_as_recorded(family, lambda *sides: ours(folder, *sides))


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
@pytest.mark.usefixtures("the_hub")
def test_a_real_body_gives_what_its_library_gave(name):
    try:
        published.read_architecture(name)
    except capsjax.InputError as error:
        if not str(error).startswith("Cannot fetch"):
            raise
        pytest.skip("The hub cannot be reached.")
    assert_as_recorded(name, lambda *sides: ours(name, *sides))


def library_model(name, tmp_path):
    """With the mean and deviation that it takes, if they are not the usual ones."""
    timm, transformers = map(pytest.importorskip, ("timm", "transformers"))
    from safetensors.torch import load_file

    if name in REAL:
        load = {"timm": lambda x: timm.create_model(f"hf-hub:{x}", pretrained=True)}
        return load.get(name.split("/")[0], transformers.AutoModel.from_pretrained)(name), ()
    if name == "resnet":
        model = timm.models.ResNet(timm.models.BasicBlock, (1,) * 4, channels=(4, 8, 16, 32))
        nn = pytest.importorskip("torch").nn
        model.conv1, model.bn1 = nn.Conv2d(3, 4, 7, 2, 3, bias=False), nn.BatchNorm2d(4)
        model.layer1[0], model.fc = timm.models.BasicBlock(4, 4), nn.Linear(32, 10)
    else:
        sizes = {"hidden_size": 8, "mlp_ratio": 2, "patch_size": 4, "image_size": 20}
        sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.Dinov2Config(**sizes, use_mask_token=False)
        model = transformers.Dinov2Model.from_pretrained(TINY[name](tmp_path), config=config)
        return model, (bodies.MEAN, bodies.STD)
    model.load_state_dict(load_file(TINY[name](tmp_path) / "model.safetensors"), strict=False)
    return model, (bodies.MEAN, bodies.STD)


@pytest.mark.thorough
@pytest.mark.parametrize("name", [*TINY, *REAL])
@pytest.mark.usefixtures("the_hub")
def test_the_record_is_what_the_libraries_give(name, tmp_path):
    model, normalisation = library_model(name, tmp_path)
    assert_as_recorded(name, lambda *sides: theirs(model, *sides, *normalisation))


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["resnet10t", "resnet26d", "resnet50c", "wide_resnet50_2"])
def test_other_resnets_give_what_timm_gives(name, tmp_path):
    timm, torch = map(pytest.importorskip, ("timm", "torch"))
    torch.manual_seed(0)
    model = timm.create_model(name, zero_init_last=False)
    model(torch.randn(4, 3, 64, 64))  # This gives the norms statistics of their own.
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    assert_close(ours(str(tmp_path), 99, 157), theirs(model, 99, 157), 1e-4)


def test_averaging_a_map_gives_each_area_an_equal_part():
    x = normal(0, 2, 6, 3, 5)
    expected = x.repeat(2, 1).reshape(2, 4, 3, 3, 5).mean(2)
    assert_close(average_to(x, 4), expected)


def edit_weights(change):
    def edit(folder):
        tensors = safetensors.numpy.load_file(folder / "model.safetensors")
        change(tensors)
        safetensors.numpy.save_file(tensors, folder / "model.safetensors")

    return edit


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "is no folder, nor a name"),
        (lambda x: (x / "model.safetensors").unlink(), "has no model.safetensors.*Pickled"),
        (lambda x: (x / "model.safetensors").write_bytes(b"half"), "is damaged"),
        (lambda x: (x / "config.json").write_text("[]"), "is damaged"),
        (lambda x: (x / "config.json").write_text('{"model_type": "vit"}'), "vit that is not"),
        (lambda x: (x / "config.json").write_text('{"architecture": "resnetblur18"}'), "blur18"),
        (edit_weights(lambda x: x.pop("bn1.bias")), "it lacks 'bn1.bias'"),
        (edit_weights(lambda x: x.update({"bn1.bias": x["fc.bias"]})), "other shapes"),
        (edit_weights(lambda x: x.update({"bn1.bias": x["bn1.bias"] * np.nan})), "NaN"),
    ],
)
def test_weights_that_cannot_be_used_are_refused_with_the_cause(spoil, message, tmp_path):
    spoil(folder := bodies.write_resnet(tmp_path / "body"))
    with pytest.raises(capsjax.InputError, match=message):
        published.read_variables(str(folder), published.read_architecture(str(folder)))


@pytest.mark.slow
def test_with_no_network_a_run_says_what_to_fetch_before_it_reads_data(tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        command = "-m", "capsjax", "train", "--data=missing", "--backbone"
        done = python(*command, status=2, cwd=tmp_path)
    assert "hf download facebook/dinov2-small" in done.stderr
    assert "Retrying" not in done.stderr
    assert not (tmp_path / "runs").exists()

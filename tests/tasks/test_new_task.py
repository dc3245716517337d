"""A new task is one class, and its line in the registry."""

import json

import numpy as np
import optax
import pytest

import capsjax
from capsjax.cli.main import main
from capsjax.tasks.classification import Classification
from capsjax.tasks.losses import logits_of
from capsjax.tasks.one_label import OneLabel
from capsjax.tasks.registry import TASKS
from capsjax.tasks.task import Encoded

from helpers import as_flags, easy_images, plan_of, save_image, tiny_config


class SoftLabels(Classification):
    name, names_for_models, losses = "soft_labels", ("one_label",), ("cross_entropy",)
    merit_name, merit = "mean_recall", OneLabel.merit

    @classmethod
    def of_arrays(cls, arrays):
        if all(x.ndim == 2 and (x.sum(1) == 10).all() for x in arrays.values()):
            return Encoded(cls(tuple("abc")), {name: x / 10 for name, x in arrays.items()})
        return None

    def as_flags(self, labels):
        return labels.argmax(1)[:, None] == np.arange(self.classes)

    def loss(self, settings, output, labels, stage, class_weights):
        return optax.softmax_cross_entropy(logits_of(output), labels)

    def decide(self, scores):
        return scores

    def correct(self, scores, labels):
        return scores.argmax(1) == labels.argmax(1)

    def wrongness(self, scores, labels):
        return abs(scores - labels).sum(1)


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions")
def test_a_task_in_one_file_goes_through_the_commands(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(TASKS, SoftLabels.name, SoftLabels)
    images, labels = easy_images(120)
    np.savez(tmp_path / "soft.npz", x_train=images, y_train=np.eye(3)[labels] * 7 + 1)
    run, config = tmp_path / "run", tiny_config(tmp_path / "soft.npz", "resnet", steps=60)
    assert main(["train", *as_flags(config), f"--workdir={run}"]) == 0
    assert json.loads((run / "result.json").read_text())["test_mean_recall"] == 1
    assert capsjax.load(run).task == "soft_labels"
    assert main(["evaluate", str(run)]) == 0
    assert "mean recall 1.000, on 12 images" in capsys.readouterr().out
    assert main(["predict", str(run), str(save_image(tmp_path / "1.png", images[1]))]) == 0
    assert capsys.readouterr().out.split()[-2] == "b"
    assert main(["report", str(run)]) == 0
    assert "The worst mistakes" in (run / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("model", "labels", "loss", "message"),
    [
        ("capsnet", lambda x, y: x[..., 0] > 128, "margin", "has structures.*Try --model=ucaps"),
        ("segcaps", lambda x, y: y, "margin", "has one_label.*Try --model=rescaps"),
        ("capsnet", lambda x, y: np.tri(3)[y], "spread", "does not suit multi_label"),
    ],
)
def test_a_model_or_a_loss_that_does_not_suit_the_task_is_refused(model, labels, loss, message):
    images, classes = easy_images(60)
    with pytest.raises(capsjax.InputError, match=message):
        plan_of(tiny_config("", model, loss__name=loss), (images, labels(images, classes)))

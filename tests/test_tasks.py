"""A new task is one file."""

import json
import sys

import numpy as np
import pytest

import capsjax
from capsjax.cli.main import main
from capsjax.tasks import kinds
from capsjax.tasks.registry import all_tasks

from helpers import as_flags, easy_images, plan_of, save_image, tiny_config

SOFT_LABELS = """
import numpy as np
import optax

from capsjax.tasks.kinds.one_label import OneLabel
from capsjax.tasks.losses import logits_of
from capsjax.tasks.task import Encoded, Task


class SoftLabels(Task):
    name, label_forms, losses = "soft_labels", "rows of probabilities", ("cross_entropy",)
    merit_name, is_exclusive, merit = "mean_recall", True, OneLabel.merit

    def suits(self, tasks_of_a_model):
        return "one_label" in tasks_of_a_model

    def encode(self, arrays, images):
        if all(x.ndim == 2 and (x % 1).any() for x in arrays.values()):
            return Encoded(tuple("abc"), arrays)

    def as_table(self, labels, classes):
        return labels.argmax(1)[:, None] == np.arange(classes)

    def loss(self, settings, output, labels, stage, class_weights):
        return optax.softmax_cross_entropy(logits_of(output), labels)

    def decide(self, scores):
        return scores

    def correct(self, scores, labels):
        return scores.argmax(1) == labels.argmax(1)

    def wrongness(self, scores, labels):
        return abs(scores - labels).sum(1)


TASK = SoftLabels()
"""


@pytest.fixture
def with_soft_labels(tmp_path, monkeypatch):
    (tmp_path / "soft_labels.py").write_text(SOFT_LABELS)
    monkeypatch.setattr(kinds, "__path__", [*kinds.__path__, str(tmp_path)])
    all_tasks.cache_clear()
    yield
    all_tasks.cache_clear()
    del sys.modules[f"{kinds.__name__}.soft_labels"]


@pytest.mark.slow
@pytest.mark.usefixtures("with_soft_labels", "plain_convolutions")
def test_a_task_in_one_file_goes_through_the_commands(tmp_path, capsys):
    images, labels = easy_images(120)
    np.savez(tmp_path / "soft.npz", x_train=images, y_train=np.eye(3)[labels] * 0.7 + 0.1)
    run, config = tmp_path / "run", tiny_config(tmp_path / "soft.npz", "resnet", steps=60)
    assert main(["train", *as_flags(config), f"--workdir={run}"]) == 0
    assert json.loads((run / "result.json").read_text())["test_mean_recall"] == 1
    assert capsjax.load(run).task == "soft_labels"
    assert main(["evaluate", str(run)]) == 0
    assert "(12 of 12), mean recall 1.000" in capsys.readouterr().out
    assert main(["predict", str(run), str(save_image(tmp_path / "1.png", images[1]))]) == 0
    assert capsys.readouterr().out.split()[-2] == "b"
    assert main(["report", str(run)]) == 0
    assert "The worst mistakes" in (run / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("model", "labels", "loss", "message"),
    [
        ("capsnet", lambda x, y: x[..., 0] > 128, "margin", "has masks.*Try --model=segcaps"),
        ("segcaps", lambda x, y: y, "margin", "has one_label.*Try --model=rescaps"),
        ("capsnet", lambda x, y: np.tri(3)[y], "spread", "does not suit multi_label"),
    ],
)
def test_a_model_or_a_loss_that_does_not_suit_the_task_is_refused(model, labels, loss, message):
    images, classes = easy_images(60)
    with pytest.raises(capsjax.InputError, match=message):
        plan_of(tiny_config("", model, loss__name=loss), (images, labels(images, classes)))

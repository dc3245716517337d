"""Runs that start from another model."""

import shutil

import chex
import pytest

import capsjax
from capsjax.cli.main import main

from helpers import as_flags, easy_images, newest_variables, plan_of, stop_after, tiny_config

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --init={} --config.model.rule=optim", "model.rule is 'dynamic', not 'optim'"),
        ("train --config.init_from={} --config.model.iterations=5", "iterations is 2, not 5"),
        ("train --config.init_from={} --model=capsnet", "model.name is 'rescaps', not 'capsnet'"),
        ("train --init={} --config=capsnet", "model.name is 'rescaps', not 'capsnet'"),
        ("compare --config.init_from={}", "Leave out init_from"),
    ],
)
def test_a_model_that_the_parent_would_replace_is_refused(
    finished_run, npz, tmp_path, command, message, capsys
):
    flags = [x.format(finished_run) for x in command.split()]
    assert main([*flags, f"--data={npz}", f"--workdir={tmp_path}"]) == 2
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_in_python_another_rule_is_refused_and_other_changes_are_named(finished_run, npz):
    with pytest.raises(capsjax.InputError, match="class_rule is 'dynamic', not 'em'"):
        plan_of(tiny_config(npz, init_from=finished_run, model__class_rule="em"))
    plan = plan_of(tiny_config(npz, init_from=finished_run, model__iterations=5))
    assert plan.notes[-1].endswith("which has iterations=2.")


def test_a_run_resumes_when_its_parent_is_gone(finished_run, npz, tmp_path):
    parent = shutil.copytree(finished_run, tmp_path / "parent")
    config = tiny_config(npz, init_from=parent, checkpoint_every_steps=2)
    capsjax.train_and_evaluate(config, tmp_path / "unbroken")
    stop_after(2, config, tmp_path / "0")
    shutil.copytree(tmp_path / "0", tmp_path / "1")
    shutil.rmtree(parent)
    for number, flags in enumerate(([], [*as_flags(config), f"--init={parent}"])):
        run = tmp_path / str(number)
        assert main(["train", *flags, f"--workdir={run}"]) == 0
        chex.assert_trees_all_equal(newest_variables(run), newest_variables(tmp_path / "unbroken"))


def test_a_run_without_a_checkpoint_refuses_a_parent_that_was_replaced(finished_run, npz, tmp_path):
    parent = tmp_path / "parent.safetensors"
    capsjax.export(capsjax.load(finished_run), parent)
    config = tiny_config(npz, init_from=parent)
    started = plan_of(config).description
    assert plan_of(config, earlier=started).inherited
    capsjax.export(capsjax.load("cifar10"), parent)
    with pytest.raises(capsjax.InputError, match="is another model than when the run started"):
        plan_of(config, earlier=started).first_state()


@pytest.mark.parametrize(("side", "asked", "seen"), [(90, None, 90), (20, None, 32), (90, 48, 48)])
def test_the_shipped_model_shrinks_no_image_unasked_and_keeps_its_decoder(side, asked, seen):
    config = tiny_config("", init_from="cifar10", data__image_size=asked)
    plan = plan_of(config, easy_images(30, side=side))
    assert plan.view.preprocessing.shape == (seen, seen, 3)
    assert ("params", "decode", "Dense_2", "kernel") in plan.inherited
    resumed = plan_of(config, easy_images(30, side=side), plan.description)
    assert plan.description.difference(resumed.description) is None

"""How GPUs, TPUs, clusters and mounted buckets differ from this machine, with stand-ins."""

import argparse
import errno
import socket
import types
from pathlib import Path
from unittest import mock

import jax
import pytest

import capsjax
from capsjax import devices
from capsjax.cli import hosts
from capsjax.cli.main import main
from capsjax.ops import forms
from capsjax.routing import dense

from helpers import as_flags, assert_close, easy_images, plan_of, tiny_config

EXHAUSTED = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm.")


def refuse_to_compile(monkeypatch, times):
    compiled, refusals = devices.OnAll.compiled, [EXHAUSTED] * times

    def compile_or_refuse(*arguments, **options):
        if refusals:
            raise refusals.pop()
        return compiled(*arguments, **options)

    monkeypatch.setattr(devices.OnAll, "compiled", compile_or_refuse)


@pytest.mark.slow
def test_a_step_that_the_compiler_refuses_is_cut_into_parts(npz, tmp_path, monkeypatch, capsys):
    refuse_to_compile(monkeypatch, times=2)
    capsjax.train_and_evaluate(tiny_config(npz, accumulation=None), tmp_path)
    assert "steps of 8 in 4 parts" in capsys.readouterr().out


@pytest.mark.parametrize(("parts", "cure"), [(1, "accumulation=2"), (None, "remat=true")])
def test_or_else_it_is_refused_with_a_cure(npz, tmp_path, monkeypatch, parts, cure):
    refuse_to_compile(monkeypatch, times=9)
    with pytest.raises(capsjax.InputError, match=f"more than the compiler can find.*{cure}"):
        capsjax.train_and_evaluate(tiny_config(npz, accumulation=parts), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["loop.Loop._start_steps", "plan.Plan.first_state"])
def test_running_out_of_memory_later_is_no_lost_host(npz, tmp_path, monkeypatch, place, capsys):
    monkeypatch.setattr(f"capsjax.training.{place}", mock.Mock(side_effect=EXHAUSTED))
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(hosts, "leave_at_once", lambda status: None)
    assert main(["train", *as_flags(tiny_config(npz)), f"--workdir={tmp_path}"]) == 2
    assert "ran out of memory" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [("6.0", "float32"), ("7.5", "float16"), ("8.0", "bfloat16"), ("12.0", "bfloat16")],
)
def test_a_gpu_gets_a_type_that_it_computes_in(monkeypatch, capability, dtype):
    card = types.SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    with capsjax.use_forms(backend="gpu"):
        assert forms.compute_dtype("auto") == dtype
        assert forms.compute_dtype("bfloat16") == "bfloat16"


def traced_step(**changes):
    plan = plan_of(tiny_config("", **changes), easy_images(60))
    return str(jax.make_jaxpr(plan.feed.step)(plan.trainer.state_shapes, *plan.feed.shapes().whole))


@pytest.mark.slow
def test_float32_on_an_accelerator_asks_for_its_whole_precision():
    with jax.default_matmul_precision(None), capsjax.use_forms(backend="tpu"):
        assert "precision=None" not in traced_step(dtype="float32")
        assert "precision=None" in traced_step(dtype="bfloat16")


@pytest.mark.slow
def test_a_config_key_sets_the_routing_form_in_training_and_in_scoring(npz, tmp_path, monkeypatch):
    spy = mock.Mock(wraps=dense._DenseVotes)
    monkeypatch.setattr(dense, "_DenseVotes", spy)
    scores = []
    for form in forms.ARRAY_FORMS:
        plan = plan_of(tiny_config(npz, routing_form=form))
        state, inputs = plan.first_state(), plan.feed.shapes().whole
        spy.reset_mock()
        jax.make_jaxpr(plan.feed.step)(state, *inputs)
        assert spy.called == (form == "vote_free")
        spy.reset_mock()
        scores.append(next(plan.answers(state.variables, plan.dataset.splits["test"])))
        assert spy.called == (form == "vote_free")
    assert_close(*scores)


def joining(monkeypatch, *flags):
    """What `jax.distributed.initialize` is given, and the settings that are made."""
    pytest.importorskip("jax", "0.10")
    settings, initialize = {}, mock.Mock()
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    hosts.add_arguments(parser := argparse.ArgumentParser())
    hosts.join(parser.parse_args(flags))
    return initialize.call_args.kwargs, settings


@pytest.mark.parametrize(
    ("host", "resolved", "listens"),
    [
        ("node1", "127.0.1.1", None),
        ("node1", "192.0.2.1", "node1:9000"),
        ("localhost", "127.0.0.1", "localhost:9000"),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1:9000"),
        ("[::1]", "127.0.0.1", "[::1]:9000"),
    ],
)
def test_host_0_listens_where_the_others_look_and_none_reads_the_compile_cache(
    monkeypatch, host, resolved, listens
):
    monkeypatch.setattr(socket, "gethostbyname", lambda name: resolved)
    given, settings = joining(monkeypatch, f"--coordinator={host}:9000", "--hosts=2", "--host=0")
    assert given["coordinator_bind_address"] == listens
    assert settings["jax_enable_compilation_cache"] is False


@pytest.mark.parametrize(
    ("tasks", "visible", "more", "gpus"),
    [
        (8, "0,1,2,3", {"SLURM_LOCALID": "3"}, [3]),
        (4, "0,1,2,3", {"SLURM_LOCALID": "1"}, [2, 3]),
        (2, "0,1,2,3", {"SLURM_LOCALID": "0"}, [0, 1, 2, 3]),
        (8, "3", {"SLURM_LOCALID": "3"}, [0]),
        (4, "2,3", {"SLURM_LOCALID": "1", "SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
    ],
)
def test_under_slurm_each_gpu_goes_to_one_task(monkeypatch, tasks, visible, more, gpus):
    job = {"SLURM_NTASKS": str(tasks), "SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": visible}
    for name, value in (job | more).items():
        monkeypatch.setenv(name, value)
    assert joining(monkeypatch, "--distributed")[0]["local_device_ids"] == gpus


def test_a_disk_that_cannot_rename_folders_is_refused_before_training(npz, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "rename", mock.Mock(side_effect=OSError(errno.EMFILE, "Too many")))
    with pytest.raises(capsjax.InputError, match="cannot be renamed.*--rename-dir-limit"):
        capsjax.train_and_evaluate(tiny_config(npz), tmp_path)
    assert not (tmp_path / "config.json").exists()

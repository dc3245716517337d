import ipaddress
import os
import socket
from unittest import mock

import jax
import pytest

import capsjax
from capsjax.models.registry import MODELS
from capsjax.ops.trials import proofs
from capsjax.routing.registry import RULES

from helpers import pass_untried, tiny_config, write_folders, write_npz

os.environ["NO_GCE_CHECK"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share a GPU.


def configure_jax(**settings):
    """For this process and its subprocesses."""
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


# The arrays are tiny, so nearly all of the time goes into compiling.
if jax.__version_info__ < (0, 11):  # The older code generator takes half as long.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
configure_jax(jax_disable_most_optimizations=jax.default_backend() == "cpu")
configure_jax(jax_default_matmul_precision="highest")


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Keeps the user's own data and caches out of the tests, and out of their subprocesses."""
    folder = tmp_path_factory.mktemp("caches")
    os.environ["CAPSJAX_CACHE"] = str(folder / "capsjax")
    os.environ["TFDS_DATA_DIR"] = str(folder / "tfds")
    configure_jax(
        jax_compilation_cache_dir=str(folder / "compiled"),
        jax_persistent_cache_min_compile_time_secs=0.1,
    )


@pytest.fixture(scope="session", autouse=True)
def untried_kernels():
    """Each trial would take seconds, and the tests compare the kernels themselves."""
    real = proofs.trial
    with mock.patch.object(
        proofs, "trial", real if os.environ.get("TRY_KERNELS") else pass_untried
    ):
        yield real


@pytest.fixture
def real_trials(untried_kernels, monkeypatch):
    monkeypatch.setattr(proofs, "trial", untried_kernels)


@pytest.fixture(scope="module", autouse=True)
def few_compiled_programs():
    """Each holds memory maps, and XLA crashes when a process reaches Linux's limit on those."""
    yield
    jax.clear_caches()


@pytest.fixture(autouse=True)
def loopback_only(request, monkeypatch):
    if "the_hub" in request.fixturenames:
        return
    look_up = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host != "localhost" and not ipaddress.ip_address(host).is_loopback:
            pytest.fail(f"A test tried to reach {host}.")
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def the_hub():
    """Lets a test fetch pretrained weights. No quick test may ask for this."""


@pytest.fixture
def own_registries():
    """Whatever a test registers is gone after it."""
    with mock.patch.dict(MODELS), mock.patch.dict(RULES):
        yield


@pytest.fixture
def plain_convolutions():
    """These compile soonest, for tests that are about something else."""
    with capsjax.use_forms(conv="lax"):
        yield


@pytest.fixture(scope="session")
def npz(tmp_path_factory):
    return write_npz(tmp_path_factory.mktemp("data") / "easy.npz")


@pytest.fixture(scope="session")
def finished_run(npz, tmp_path_factory):
    """A run folder that tests may read and must not change."""
    folder = tmp_path_factory.mktemp("finished")
    capsjax.train_and_evaluate(tiny_config(npz, steps=60, checkpoint_every_steps=10), folder)
    return folder


@pytest.fixture(scope="session")
def folder_run(tmp_path_factory):
    """Holds `data`, class folders that were split by patient, and `run`. Not to be changed."""
    home = tmp_path_factory.mktemp("folders")
    config = tiny_config(write_folders(home / "data"), steps=60, data__group="folder")
    capsjax.train_and_evaluate(config, home / "run")
    return home

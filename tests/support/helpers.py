"""Small data, small configs and comparisons that several test files share."""

import contextlib
import hashlib
import http.server
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from PIL import Image

import capsjax
from capsjax.inference.trained import TrainedModel
from capsjax.models.registry import get_model_class
from capsjax.routing.registry import get_rule
from capsjax.runs import history
from capsjax.runs.checkpoints import Checkpoints
from capsjax.runs.folder import Started
from capsjax.runs.model_file import Member
from capsjax.settings.parsing import as_config, flatten, nest, parse
from capsjax.tasks.calibration import Calibration
from capsjax.training.plan import make_plan
from capsjax.training.preparation import Preparer

ROOT = Path(__file__).parents[2]

VECTOR_RULES = [rule for rule in capsjax.list_rules() if not get_rule(rule).needs_rotations]

FOR_IMAGES = [x for x in capsjax.list_models(pretrained=False) if get_model_class(x).takes_images]

TINY_MODEL = {
    "stem_channels": 8,
    "types": 2,
    "dims": (4,),
    "strides": (2,),
    "last_dim": 4,
    "class_dim": 4,
    "iterations": 2,
    "class_iterations": 2,
    "decoder_widths": (8,),
}


# A model that is not named here is tested at its default size.
TINY_MODELS = {
    "rescaps": TINY_MODEL,
    "deepcaps": TINY_MODEL | {"dims": (4, 4), "strides": (2, 2)},
    "capsnet": {"stem_channels": 8, "types": 2, "dim": 4, "class_dim": 4, "decoder_widths": (8,)},
    "fast_capsnet": {"stem_channels": 8, "dim": 16, "class_dim": 4},
    "efficient_capsnet": {"channels": (4, 4, 4, 16), "dim": 4, "decoder_widths": (8,)},
    "matrix_caps": {"stem_channels": 8, "types": (2, 2, 2), "iterations": 1},
    "group_caps": {"types": (8,)},
    "segcaps": {"dim": 2, "kernel_size": 1, "iterations": 1},
    "resnet": {"depth": 8, "width": 0.5},
    "resnet_caps": {"depth": 8, "width": 0.5, "dim": 4, "iterations": 2},
    "shallow_caps": {"channels": (4, 8), "dim": 4, "class_dim": 4, "decoder": "apart"},
    "shallow_cnn": {"channels": (8, 16)},
    "signal_caps": {"channels": (8, 8), "types": 2, "dim": 4, "class_dim": 4, "iterations": 2},
    "signal_cnn": {"channels": (8, 8)},
    "ucaps": {"channels": (4,), "types": 2, "dim": 2, "iterations": 2},
    "unet": {"channels": (4,), "core_channels": 4},
}


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def normal(seed, *shape, scale=1.0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-5):
    """Compares trees. The tolerance grows with an array's largest entry, if that is over 1."""

    def compare(a, b):
        assert np.shape(a) == np.shape(b)
        bound = tolerance * max(1, np.abs(b).max())
        np.testing.assert_allclose(a, b, rtol=0, atol=bound, equal_nan=False)

    if isinstance(expected, list):
        actual, expected = np.asarray(actual), np.asarray(expected)
    jax.tree.map(compare, actual, expected)


def all_finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def with_gradients(function, *arguments):
    """The function's value, and the gradient of a random projection of it for every argument."""

    @jax.jit
    def run(*arguments):
        value, pull_back = jax.vjp(function, *arguments)
        return value, pull_back(jax.tree.map(lambda x: normal(99, *x.shape), value))

    return run(*arguments)


def easy_images(count, classes=3, side=8, seed=0):
    """Each class is one random pattern, with noise."""
    patterns = np.random.default_rng(0).integers(40, 216, (classes, side, side, 1))
    labels = np.arange(count) % classes
    noise = np.random.default_rng(seed).integers(-30, 30, (count, side, side, 1))
    return (patterns[labels] + noise).astype(np.uint8), labels


def write_npz(path, **changes):
    """An easy data set. An array changed to None is left out."""
    (x_train, y_train), (x_test, y_test) = easy_images(60), easy_images(13, seed=1)
    arrays = {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test} | changes
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.squeeze(pixels)).save(path, **options)
    return path


def write_folders(root):
    """Ninety easy images, as CLASS/PATIENT/NUMBER.png, with six to a patient."""
    for number, (image, label) in enumerate(zip(*easy_images(90), strict=True)):
        save_image(root / "abc"[label] / f"p{number // 6:02}" / f"{number:02}.png", image)
    return root


def edit_json(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record, indent=2))


def as_format_1(run):
    """Takes from a run folder what later formats have added."""
    known = flatten(json.loads((ROOT / "tests/formats/1/run/config.json").read_text()))
    stored = flatten(json.loads((run / "config.json").read_text()))
    kept = {key: x for key, x in stored.items() if key in known} | {"format_version": 1}
    (run / "config.json").write_text(json.dumps(nest(kept)))
    (run / "image_digests.npz").unlink()


def tiny_config(source, model="rescaps", **changes):
    """Keys are written with two underscores for a dot."""
    values = flatten(capsjax.get_config(model))
    values |= {f"model.{name}": value for name, value in TINY_MODELS.get(model, {}).items()}
    values |= {"data.source": str(source), "data.validation_fraction": 0.2, "augment.shift": 0}
    values |= {
        "batch_size": 8,
        "steps": 3,
        "log_every_steps": 1,
        "dtype": "float32",
        "accumulation": 1,
        "loss.balanced": False,
    }
    values |= {"optimizer.name": "adam", "optimizer.learning_rate": 0.01}
    return as_config(parse(values | {key.replace("__", "."): x for key, x in changes.items()}))


def plan_of(config, data=None, earlier=None):
    return make_plan(
        parse(config),
        Preparer(config.data.source if data is None else data),
        earlier and Started(earlier),
    )


def untrained(plan):
    """The loaded model of a run that has made no step."""
    member = Member(plan.description, plan.first_state().variables, None, Calibration())
    return TrainedModel(plan.description, [member])


def numbered(count):
    return tuple(map(str, range(count)))


def segments(model):
    return not {"masks", "structures"}.isdisjoint(get_model_class(model).tasks)


def as_flags(config):
    return ["--config=rescaps", *(f"--config.{k}={v}" for k, v in flatten(config).items())]


def start(*arguments, devices=1, unset=(), **options):
    """Starts Python in a new process, on this many simulated devices."""
    paths = os.pathsep.join(map(str, (ROOT, ROOT / "tests", *ROOT.glob("tests/*/"))))
    env = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": paths}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    env = {name: x for name, x in (os.environ | env).items() if name not in unset}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=env, **options)


def finish(process, status=0):
    try:
        done = subprocess.CompletedProcess(process.args, status, *process.communicate(timeout=300))
    finally:
        process.kill()
    assert process.returncode == status, done.stdout + done.stderr
    return done


def python(*arguments, status=0, **options):
    return finish(start(*arguments, **options), status)


def start_training(config, run, *flags, **options):
    return start("-m", "capsjax", "train", *as_flags(config), f"--workdir={run}", *flags, **options)


def wait_for_step(process, run, step):
    """Until the metrics have reached this step."""
    while not any(row["step"] >= step for row in read_rows(run)):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def stop_after(step, config, run):
    """Trains until the checkpoint of this step is written."""
    save = Checkpoints.save

    def save_and_stop(self, state, *arguments):
        save(self, state, *arguments)
        if state.step == step:
            raise SystemExit

    with mock.patch.object(Checkpoints, "save", save_and_stop), pytest.raises(SystemExit):
        capsjax.train_and_evaluate(config, run)


def read_rows(run):
    return history.read_rows(run / "metrics.jsonl")


def newest_variables(run):
    checkpoints = Checkpoints(run / "checkpoints")
    return checkpoints._first_whole(checkpoints.steps[-1:], "variables").arrays["variables"]


def contents(folder):
    """Digests, so that a failed comparison is short enough to read."""
    files = filter(Path.is_file, folder.rglob("*"))
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


@contextlib.contextmanager
def serving(content, *faults, ranges=True):
    """A loopback server. Its first answers are the faults: a status, "slow", "cut" or "stall"."""
    faults, closing = list(faults), threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            fault = faults.pop(0) if faults else None
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if ranges else 0
            server.starts.append(start)
            if isinstance(fault, int):
                return self.send_error(fault)
            closing.wait(6 if fault == "slow" else 0)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(content) - start)
            if start:
                self.send_header(
                    "Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}"
                )
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(
                    content[start : len(content) // 2 if fault in ("cut", "stall") else None]
                )
            closing.wait(300 if fault == "stall" else 0)
            return None

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.starts, server.url = [], f"http://127.0.0.1:{server.server_port}/data.bin"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            closing.set()
            server.shutdown()


def slow_then_thorough(values, slow=1):
    """Parameters of which CI runs the first few."""
    marks = pytest.mark.slow, pytest.mark.thorough
    return [pytest.param(x, marks=marks[n >= slow]) for n, x in enumerate(values)]


with_kernels = pytest.mark.skipif(
    jax.default_backend() != "cpu" or not shutil.which("c++"), reason="they need a CPU and c++"
)


def pass_untried(claims):
    """In place of the trial of a CPU's kernels."""
    return [kernel for claim in claims for kernel in claim.kernels]

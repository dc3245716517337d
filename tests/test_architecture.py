"""What imports what."""

import ast

import pytest

from helpers import ROOT, python

# From the top down. The modules that lie in no room serve them all.
ROOMS = "cli analysis bench training inference runs data tasks settings models layers routing ops"


@pytest.mark.parametrize("room", ROOMS.split())
def test_imports_point_down(room):
    above = {f"capsjax.{name}" for name in ROOMS.partition(room)[0].split()}
    for path in (ROOT / "capsjax" / room).rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
        names = [f"{node.module}.{alias.name}" for node in imports for alias in node.names]
        assert not above & {".".join(name.split(".")[:2]) for name in names}, path


def test_layers_and_model_files_load_no_trainer_and_change_no_setting():
    script = """
import os, sys, jax, flax.linen
before = dict(os.environ), dict(jax.config.values)
import capsjax
capsjax.DenseCaps, capsjax.create_model
print(*sys.modules)
capsjax.load("tests/formats/1/model.safetensors")
print(*sys.modules)
assert all(jax.config.values[key] == value for key, value in before[1].items())
assert dict(os.environ) == before[0]
"""
    layers, model = (set(x.split()) for x in python("-c", script, cwd=ROOT).stdout.splitlines())
    assert "capsjax.layers.routed" in layers and "capsjax.runs.model_file" in model
    assert not layers & {"capsjax.data", "capsjax.settings"}
    heavy = {"capsjax.training", "orbax", "tensorflow_datasets", "matplotlib", "tensorboardX"}
    assert not model & heavy


def test_the_analysis_is_loaded_when_it_is_first_named():
    script = """
import sys, capsjax
print("jax" in sys.modules, capsjax.analysis.heat_map.__name__)
"""
    assert python("-c", script).stdout.split() == ["False", "heat_map"]

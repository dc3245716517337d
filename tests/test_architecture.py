"""What imports what."""

import ast
import graphlib

import pytest

from helpers import ROOT, python

# From the top down. The modules that lie in no room serve them all.
ROOMS = (
    "cli analysis bench training inference runs views data tasks settings models layers routing ops"
)


PARTS_OF_DATA = "sets split read find formats"


def imports_of(path, only_at_the_top=False):
    tree = ast.parse(path.read_text("utf-8"))
    nodes = tree.body if only_at_the_top else ast.walk(tree)
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
    return {
        x for node in imports for y in node.names for x in (node.module, f"{node.module}.{y.name}")
    }


@pytest.mark.parametrize(
    ("home", "order", "room"),
    [("capsjax", ROOMS, x) for x in ROOMS.split()]
    + [("capsjax.data", PARTS_OF_DATA, x) for x in PARTS_OF_DATA.split()],
)
def test_imports_point_down(home, order, room):
    above = {f"{home}.{name}" for name in order.partition(room)[0].split()}
    paths = list(ROOT.joinpath(*home.split("."), room).rglob("*.py"))
    assert paths
    for path in paths:
        assert not any(f"{x}.".startswith(f"{y}.") for x in imports_of(path) for y in above), path


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(x.relative_to(ROOT).with_suffix("").parts): x for x in ROOT.glob("capsjax/**/*.py")
    }
    graph = {
        name: imports_of(path, only_at_the_top=True) & paths.keys() for name, path in paths.items()
    }
    graphlib.TopologicalSorter(graph).prepare()  # It raises an error that names any circle.
    assert graph["capsjax.views.whole"] >= {"capsjax.views.view"}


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

"""The examples in the docs and the notebooks, at a tiny size."""

import re

import nbclient
import nbformat
import pytest

import capsjax
from capsjax.routing.registry import RULES
from capsjax.training.config import flatten

from helpers import ROOT, TINY_MODEL, tiny_config, write_npz

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PLAIN_CONVOLUTIONS = "import capsjax; (forms := capsjax.use_forms('lax')).__enter__()"
SETTINGS = {
    "benchmark": 'RULES, SIZES, BATCH = ["optim"], ["6x2-3x4"], 2',
    "cifar10": 'CONFIG = "tiny.py"',
    "your_own": 'CONFIG, DATA = "tiny.py", "easy.npz"',
}


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
@pytest.mark.usefixtures("plain_convolutions")
def test_the_examples_run(page, tmp_path, monkeypatch):
    def train_briefly(config, *arguments, train=capsjax.train_and_evaluate, **options):
        rules = {key: x for key, x in config.model.items() if key.endswith("rule")}
        config.update(steps=2, model=TINY_MODEL | rules)
        return train(config, *arguments, **options)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(capsjax, "train_and_evaluate", train_briefly)
    monkeypatch.setattr("capsjax.routing.registry.RULES", dict(RULES))
    exec("\n".join(examples(page)), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_page_has_every_public_name():
    from capsjax import analysis

    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text("utf-8")))
    assert {*capsjax.__all__, *analysis.__all__} <= words


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda x: x.stem)
def test_a_notebook_has_no_outputs_and_runs(path, tmp_path):
    values = flatten(tiny_config(write_npz(tmp_path / "easy.npz")))
    (tmp_path / "tiny.py").write_text(f"def get_config(): return {values!r}")
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    [settings] = (x for x in notebook.cells if "parameters" in x.metadata.get("tags", ()))
    settings.source += f"\n{SETTINGS[path.stem]}\n{PLAIN_CONVOLUTIONS}"
    where = {"metadata": {"path": tmp_path}}
    nbclient.NotebookClient(notebook, skip_cells_with_tag="install", resources=where).execute()
    assert any((tmp_path / "capsjax_results").iterdir())

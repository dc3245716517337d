"""The examples in the docs and the notebooks, at a tiny size."""

import doctest
import inspect
import re

import jax
import nbclient
import nbformat
import pytest

import capsjax
from capsjax import analysis
from capsjax.cli.main import main
from capsjax.inference.trained import TrainedModel
from capsjax.settings import manual
from capsjax.settings.parsing import flatten

import bodies
from helpers import ROOT, TINY_MODEL, TINY_MODELS, examples, tiny_config, write_npz

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
METHODS = ("predict", "probabilities", "segment", "evaluate", "test_split")
PUBLIC = {name: getattr(home, name) for home in (capsjax, analysis) for name in home.__all__}
del PUBLIC["analysis"]  # A module, whose own names are here.
PUBLIC |= {name: getattr(TrainedModel, name) for name in METHODS}
PLAIN_CONVOLUTIONS = "import capsjax; (forms := capsjax.use_forms('lax')).__enter__()"
SETTINGS = {
    "benchmark": 'RULES, SIZES, BATCH = ["optim"], ["6x2-3x4"], 2',
    "cifar10": 'CONFIG = "tiny.py"',
    "your_own": 'CONFIG, DATA, BACKBONE, FOLDS = "tiny.py", "easy.npz", "body", 2',
}


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
@pytest.mark.usefixtures("plain_convolutions", "own_registries")
def test_the_examples_run(page, tmp_path, monkeypatch):
    def train_briefly(config, *arguments, train=capsjax.train_and_evaluate, **options):
        rules = {key: x for key, x in config.model.items() if key.endswith("rule")}
        config.update(steps=2, model=TINY_MODELS.get(config.model.name, TINY_MODEL) | rules)
        return train(config, *arguments, **options)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(capsjax, "train_and_evaluate", train_briefly)
    exec("\n".join(examples(page)), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert (target := page.parent / path if path else page).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


def test_the_manual_lists_the_keys_as_they_are_declared():
    """`python -m capsjax.settings.manual` prints the table to put there."""
    assert manual.as_markdown() in (ROOT / "docs" / "training.md").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
@pytest.mark.usefixtures("plain_convolutions")
def test_a_public_name_has_a_full_docstring_whose_example_runs(name):
    public = PUBLIC[name]
    if inspect.isfunction(public):
        arguments = re.search(r"Args:(.*?)\n\n", public.__doc__, re.DOTALL)
        documented = re.findall(r"\w+", arguments[1]) if arguments else []
        assert set(inspect.signature(public).parameters) - {"self"} <= set(documented)
        assert "Returns:" in public.__doc__ or public.__annotations__["return"] is None
    example = doctest.DocTestParser().get_doctest(public.__doc__, {}, name, None, None)
    assert example.examples
    assert not doctest.DocTestRunner().run(example).failed


def test_the_routing_pass_in_the_method_has_the_numbers_that_the_code_gives():
    page = (ROOT / "docs" / "method.md").read_text("utf-8")
    exec(examples(ROOT / "docs" / "method.md")[0], names := {})
    for passes in (1, 2, 3):
        poses, lengths, couplings = capsjax.route(names["votes"], "dynamic", passes)
        shares = ", ".join(f"{x:.2f}" for x in couplings[:, 0])
        assert f"| {passes} | {shares} | {lengths[0]:.2f} | {lengths[1]:.2f} |" in page


def test_the_api_page_has_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text("utf-8")))
    assert {*capsjax.__all__, *analysis.__all__} <= words


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda x: x.stem)
def test_a_notebook_has_no_outputs_and_runs(path, tmp_path):
    values = flatten(tiny_config(write_npz(tmp_path / "easy.npz")))
    (tmp_path / "tiny.py").write_text(f"def get_config(): return {values!r}")
    bodies.write_dinov2(tmp_path / "body", patch=56)
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    [settings] = (x for x in notebook.cells if "parameters" in x.metadata.get("tags", ()))
    settings.source += f"\n{SETTINGS[path.stem]}\n{PLAIN_CONVOLUTIONS}"
    where = {"metadata": {"path": tmp_path}}
    nbclient.NotebookClient(notebook, skip_cells_with_tag="install", resources=where).execute()
    assert any((tmp_path / "capsjax_results").iterdir())


@pytest.mark.slow
@pytest.mark.usefixtures("plain_convolutions", "own_registries")
def test_the_three_commands_for_a_paper_leave_its_files(npz, tmp_path, monkeypatch):
    page = ROOT / "docs" / "paper.md"
    commands = re.findall(r"^    capsjax (.*)", page.read_text("utf-8").replace("\\\n", ""), re.M)
    smaller = [
        f"--data={npz} --seeds=2 --rules nearest --config.model.channels=8 --config.batch_size=32",
        "--attack 0.1 --steps=2",
        "--rules nearest --sizes 6x2-3x4 --batch=2 --seconds=0 --no-checks --form=stored",
    ]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)  # Keeps the compile cache on.
    (tmp_path / "nearest.py").write_text(examples(page)[0], "utf-8")
    for command, flags in zip(commands, smaller, strict=True):
        assert main(f"{command} {flags}".split()) == 0
    assert {x.name for x in (tmp_path / "paper").glob("[!.]*") if x.is_file()} == {
        f"{name}{ending}"
        for name in ("compare", "ablation", "robustness", "bench")
        for ending in ("_table.tex", "_table.md", "_table.csv", ".pdf", ".png", ".json")
    }

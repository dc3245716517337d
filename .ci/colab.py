"""Rebuilds a Colab runtime's packages, and runs the notebooks there, install cell included.

    python .ci/colab.py pip-freeze.txt FOLDER --cifar10=cifar-10-binary.tar.gz

The lists are in github.com/googlecolab/backend-info, beside the version of Python to run this with.
It needs uv and about 10 GB, and replaces FOLDER/runtime. It checks the last commit, on the CPU.
"""

import argparse
import os
import re
import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# libtpu and google-auth would otherwise look for Google's cloud.
OFFLINE = {"JAX_PLATFORMS": "cpu", "NO_GCE_CHECK": "true", "TPU_SKIP_MDS_QUERY": "1"}
# Colab does not load this one when it starts, so a newer release takes effect without a restart.
MAY_BE_UPGRADED = ("gdown==",)
SHORTER = {
    "your_own": "EPOCHS = 0.5",
    "benchmark": "BATCH, RULES = 8, ['dynamic', 'em']",
    "cifar10": "EPOCHS = 0.1",
}
RUN_NOTEBOOK = """
import sys, nbclient, nbformat
notebook = nbformat.read(sys.argv[1], 4)
[settings] = (x for x in notebook.cells if "parameters" in x.metadata.get("tags", ()))
settings.source += "\\n" + sys.argv[2]
nbclient.NotebookClient(notebook).execute()
print(*(y.get("text", "") for x in notebook.cells for y in x.get("outputs", ())), sep="")
"""


def uv_pip(python: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = ["uv", "pip", *arguments, f"--python={python}"]
    return subprocess.run(command, capture_output=True, text=True)


def rebuild(listing: Path, python: Path) -> None:
    """Installs each listed version that has a wheel. The others are system packages or links."""
    pins = re.findall(r"^[\w.-]+==[\w.]+$", listing.read_text("utf-8"), re.MULTILINE)
    missing = [
        x for x in pins if uv_pip(python, "install", "--no-deps", "--no-build", x).returncode
    ]
    print(
        f"Installed {len(pins) - len(missing)} packages. Left out: {' '.join(missing)}", flush=True
    )


def installed(python: Path) -> set[str]:
    return set(uv_pip(python, "freeze").stdout.splitlines())


def check(python: Path, scratch: Path, cifar10: Path | None) -> None:
    clone = scratch / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    homes = {"CAPSJAX_CACHE": str(scratch / "cache"), "TFDS_DATA_DIR": str(scratch / "tfds")}

    def run(*arguments: str, folder: Path = clone) -> None:
        subprocess.run(
            [python, *arguments], cwd=folder, env=os.environ | OFFLINE | homes, check=True
        )

    before = {x for x in installed(python) if not x.startswith(MAY_BE_UPGRADED)}
    for name, settings in SHORTER.items():
        if name == "cifar10":
            run("-m", "capsjax", "evaluate", "cifar10", *([f"--data={cifar10}"] if cifar10 else []))
        uv_pip(python, "uninstall", "capsjax")  # So that each install cell has work to do.
        run("-c", RUN_NOTEBOOK, f"{name}.ipynb", settings, folder=clone / "notebooks")
        if replaced := before - installed(python):
            raise SystemExit(f"The install cell of {name} replaced {' '.join(sorted(replaced))}.")
    run("train.py", "--config=configs/cifar10_small.py", "--steps=300")


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs the notebooks on Colab's packages.")
    parser.add_argument("listing", type=Path, help="a pip-freeze file")
    parser.add_argument("folder", type=Path, help="holds the rebuilt runtime")
    parser.add_argument("--cifar10", type=Path, help="a local copy, in place of the download")
    options = parser.parse_args()
    runtime = options.folder.resolve() / "runtime"
    venv.create(runtime, clear=True, symlinks=True)
    rebuild(options.listing, python := runtime / "bin" / "python")
    with tempfile.TemporaryDirectory() as scratch:
        check(python, Path(scratch), options.cifar10 and options.cifar10.resolve())
    print("The notebooks and CIFAR-10 work on these packages.")


if __name__ == "__main__":
    main()

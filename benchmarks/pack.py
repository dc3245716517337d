"""Packs all that `benchmarks.evidence` needs on a machine with no network.

Run it with the same version of Python, and on the same kind of system, as that machine has. Copy
the folder there, and run `sh run.sh` in it.
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]

_SCRIPT = """\
#!/bin/sh
# Installs capsjax from the wheels beside this file, and writes evidence.md. It passes flags on.
set -e
cd "$(dirname "$0")"
python="${{PYTHON:-python3}}"
"$python" -m pip install --quiet --no-index --no-deps --upgrade --target=packages wheels/*.whl
PYTHONPATH="$PWD/packages" "$python" -m benchmarks.evidence {data} "$@"
"""


def pins_in(listing: Path) -> dict[str, str]:
    """The versions in the output of `pip freeze`, by the names that wheels have."""
    pins = re.findall(r"^([\w.-]+)==([\w.]+)", listing.read_text("utf-8-sig"), re.MULTILINE)
    return {_plain(name): version for name, version in pins if name != "capsjax"}


def pack_wheels(folder: Path, extras: list[str], installed: dict[str, str]) -> None:
    """Those that suit what is `installed` already, and are not among it."""
    with tempfile.TemporaryDirectory() as scratch:
        pins = Path(scratch, "pins.txt")
        pins.write_text("".join(f"{name}=={version}\n" for name, version in installed.items()))
        wanted = f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT)
        command = [sys.executable, "-m", "pip", "wheel", "--quiet", wanted]
        subprocess.run([*command, f"--wheel-dir={folder}", f"--constraint={pins}"], check=True)
    for wheel in folder.glob("*.whl"):
        if _plain(wheel.name.partition("-")[0]) in installed:
            wheel.unlink()


def pack(folder: Path, extras: list[str], data: Path | None, installed: dict[str, str]) -> None:
    pack_wheels(folder / "wheels", extras, installed)
    leave_out = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "benchmarks", folder / "benchmarks", ignore=leave_out)
    source = "shapes"
    if data:
        (folder / "data").mkdir()
        source = f"data/{data.name}"
        (shutil.copytree if data.is_dir() else shutil.copyfile)(data, folder / source)
    (folder / "run.sh").write_text(_SCRIPT.format(data=shlex.quote(f"--data={source}")))


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pack", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="a new one")
    add("--extras", nargs="*", default=["cuda"], help="such as cuda, tpu and torch; default: cuda")
    add("--data", type=Path, help="a local copy of CIFAR-10; default: generated shapes")
    add("--installed", type=Path, help="that machine's pip freeze, whose packages are left out")
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists. Name a new folder.")
    for path in (options.data, options.installed):
        if path and not path.exists():
            parser.error(f"{path} does not exist.")
    data = options.data and options.data.resolve()
    if data and options.folder.resolve().is_relative_to(data):
        parser.error("The folder may not lie inside the data.")
    installed = pins_in(options.installed) if options.installed else {}
    try:
        pack(options.folder, options.extras, data, installed)
    except subprocess.CalledProcessError:
        shutil.rmtree(options.folder, ignore_errors=True)
        parser.exit(1, "pip could not get the wheels, for the reason above.\n")
    size = sum(x.stat().st_size for x in options.folder.rglob("*") if x.is_file())
    print(f"Packed {size / 2**20:,.0f} MiB. Copy {options.folder} over, and run: sh run.sh")


if __name__ == "__main__":
    main()

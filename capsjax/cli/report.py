"""Write an HTML page about what a trained model has learned."""

import argparse
from pathlib import Path

import capsjax
from capsjax.errors import InputError
from capsjax.files import write_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("--data", help="as for evaluate")
    parser.add_argument("--output", type=Path, help="default: report.html in the run folder")


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis.report import render_report

    path = options.run.expanduser()
    beside = path / "report.html" if path.is_dir() else path.with_suffix(".html")
    output = (options.output or beside).expanduser()
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output must name an .html file, not {output}.")
    model = capsjax.load(path)
    output.parent.mkdir(parents=True, exist_ok=True)
    write_text(output, render_report(model, path, model.test_split(options.data)))
    print(f"Wrote {output}.")

"""Write an HTML page about what a trained model has learned."""

import argparse

import capsjax
from capsjax.cli import reading
from capsjax.errors import InputError
from capsjax.files import local_path, write_text
from capsjax.outputs import require_replaceable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("--data", help="as for evaluate")
    parser.add_argument("--output", help="default: report.html in the run folder")
    reading.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis.report import is_report, render_report

    path = local_path(options.run)
    beside = path / "report.html" if path.is_dir() else path.with_suffix(".html")
    output = local_path(options.output or beside)
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output must name an .html file, not {output}.")
    require_replaceable(output, is_report)
    model = capsjax.load(path)
    output.parent.mkdir(parents=True, exist_ok=True)
    test = model.test_split(options.data, False, **reading.said(options))
    write_text(output, render_report(model, path, test))
    print(f"Wrote {output}.")

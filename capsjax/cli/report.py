"""Write an HTML page about what a trained model has learned."""

import argparse

import capsjax
from capsjax.cli import reading
from capsjax.errors import InputError
from capsjax.files import local_path, write_text
from capsjax.messages import waiting
from capsjax.outputs import require_replaceable
from capsjax.tasks.class_evaluation import ClassEvaluation
from capsjax.tasks.structure_evaluation import StructureEvaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("--data", help="as for evaluate")
    parser.add_argument("--output", help="default: report.html in the run folder")
    parser.add_argument("--files", metavar="FOLDER", help="gets figures as PDF, and tables as CSV")
    reading.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis import page
    from capsjax.analysis.class_report import ClassReport
    from capsjax.analysis.report import Report, is_report
    from capsjax.analysis.structures_report import StructuresReport

    path = local_path(options.run)
    beside = path / "report.html" if path.is_dir() else path.with_suffix(".html")
    output = local_path(options.output or beside)
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output must name an .html file, not {output}.")
    require_replaceable(output, is_report)
    with waiting("Reading the model and the data", has_a_bar=True):
        model = capsjax.load(path)
        output.parent.mkdir(parents=True, exist_ok=True)
        test = model.test_split(options.data, False, **reading.given(options))
    with waiting(f"Scoring {len(test):,} images"):
        evaluation = model.evaluate(test)
    kinds: dict[type, type[Report]] = {
        ClassEvaluation: ClassReport,
        StructureEvaluation: StructuresReport,
    }
    report = kinds.get(type(evaluation), Report)(model, path, test, evaluation)
    write_text(output, report.as_html())
    print(f"Wrote {output}.")
    if options.files:
        contents = {section.name: section.content for section in report.sections}
        count = page.write_files(local_path(options.files), contents)
        print(f"Wrote {count} figures and tables in {options.files}.")

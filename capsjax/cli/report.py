"""Write an HTML page about what a trained model has learned."""

import argparse
import re
from pathlib import Path

import capsjax
from capsjax.cli import reading
from capsjax.errors import InputError
from capsjax.files import local_path, short_name, write_text
from capsjax.messages import waiting
from capsjax.outputs import require_replaceable
from capsjax.tasks.class_evaluation import ClassEvaluation
from capsjax.tasks.structure_evaluation import StructureEvaluation
from capsjax.tasks.value_evaluation import ValueEvaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder, a .safetensors file, or cifar10")
    parser.add_argument("--data", help="as for evaluate")
    parser.add_argument(
        "--output",
        help="default: report.html in the run folder; with --data=NAME, report_NAME.html",
    )
    parser.add_argument("--paths", action="store_true", help="name the cases, the data and the run")
    parser.add_argument("--files", metavar="FOLDER", help="gets figures as PDF, and tables as CSV")
    reading.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis import paper_files
    from capsjax.analysis.class_report import ClassReport
    from capsjax.analysis.report import Report, is_report
    from capsjax.analysis.structures_report import StructuresReport
    from capsjax.analysis.values_report import ValuesReport

    path = local_path(options.run)
    if options.output and local_path(options.output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output must name an .html file, not {options.output}.")
    with waiting("Reading the model and the data", has_a_bar=True):
        model = capsjax.load(path)
        other_data = _other_data(options, model.config.data.source)
        output = local_path(options.output or _usual_output(path, other_data))
        require_replaceable(output, is_report)
        output.parent.mkdir(parents=True, exist_ok=True)
        test = model.test_split(options.data, False, **reading.given(options))
    with waiting(f"Scoring {len(test):,} images"):
        evaluation = model.evaluate(test)
    kinds: dict[type, type[Report]] = {
        ClassEvaluation: ClassReport,
        StructureEvaluation: StructuresReport,
        ValueEvaluation: ValuesReport,
    }
    report = kinds.get(type(evaluation), Report)(
        model, path, test, evaluation, other_data, options.paths
    )
    write_text(output, report.as_html())
    print(f"Wrote {output}.")
    if options.files:
        contents = {section.name: section.content for section in report.sections}
        count = paper_files.write_files(local_path(options.files), contents)
        print(f"Wrote {count} figures and tables in {options.files}.")


def _other_data(options: argparse.Namespace, own: str) -> str:
    """In a few words, if it is not the run's own data as the run read it."""
    is_own = not options.data or own in (options.data, str(local_path(options.data).resolve()))
    flags = [f"{flag} {Path(text).name}" for flag, text in reading.given(options).items()]
    return ", ".join(flags if is_own else [short_name(options.data), *flags])


def _usual_output(run: Path, other_data: str) -> Path:
    """That on other data must not take the place of the run's own."""
    ending = re.sub(r"[^\w-]+", "_", f" {other_data}").rstrip("_")
    return (
        run / f"report{ending}.html" if run.is_dir() else run.with_name(f"{run.stem}{ending}.html")
    )

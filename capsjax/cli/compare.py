"""Find out whether capsules and routing help on your data."""

import argparse
from pathlib import Path
from typing import Any

from tabulate import tabulate

from capsjax.cli import recipe
from capsjax.data.reading import Reading
from capsjax.errors import InputError
from capsjax.files import local_path, write_json
from capsjax.messages import counted
from capsjax.models.contract import Model
from capsjax.outputs import require_replaceable_results, write_plot
from capsjax.tasks.registry import TASKS
from capsjax.tasks.task import SEEN


def add_arguments(parser: argparse.ArgumentParser) -> None:
    recipe.add_arguments(parser)
    recipe.add_training_arguments(parser)
    add = parser.add_argument
    add(
        "--rules",
        nargs="+",
        default=["dynamic", "optim"],
        help="beside uniform, and a CNN, a U-Net or a linear head",
    )
    add("--passes", nargs="+", type=int, default=[3], help="default: 3")
    add("--seeds", type=int, default=3, help="how many (default: 3)")
    add("--files", metavar="FOLDER", help="gets the figure as PDF, and the table as CSV")
    add("--workdir", help="holds the runs and the results (default: under runs/)")


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis import compare, page, verdicts
    from capsjax.training.preparation import Preparer

    if not (recipe.data_named(options) or options.config):
        raise InputError("Say what to compare on, with --data or --config.")
    if options.seeds < 2:
        raise InputError("--seeds must be 2 or more, since one seed cannot show the noise.")
    if named := recipe.named(options):
        preparer = Preparer((settings := recipe.configure(options, named)).data.source)
    else:
        preparer = Preparer((data := recipe.data_asked_for(options)).source)
        # Data that has both classes and masks is compared on its classes, unless a flag says masks.
        on_masks = data.masks or data.classes or data.foreground or data.void or data.within
        dataset = preparer.load(Reading.of(data), TASKS if on_masks else Model.tasks)
        settings = recipe.configure(options, dataset.task.recipe)
    workdir = options.workdir and local_path(options.workdir)
    plans = compare.variants(settings, preparer, options.rules, options.passes)
    source = preparer.for_run(settings).dataset.source
    folder = workdir or Path("runs", f"compare_{recipe.run_name(options, source)}")
    require_replaceable_results(folder / "compare.json", verdicts.are_rows)
    rows = compare.compare(plans, preparer, options.seeds, folder)
    write_json(folder / "compare.json", rows)
    write_plot(folder / "compare.png", verdicts.plot(rows))
    table = verdicts.table(rows)
    print(f"\n{tabulate(table.texts(), table.headings, 'github', disable_numparse=True)}\n")
    print(
        f"The 95% intervals are over {options.seeds} paired seeds and the choice of "
        f"{rows[0]['test_count']:,} test images. Those with ± hold all together."
    )
    if copies := rows[0]["test_copies"]:
        print(f"Left out: {counted(copies, 'test image')} {SEEN}.")
    print(f"Wrote compare.json and compare.png in {folder}.")
    if options.files:
        contents: dict[str, Any] = {"compare_table": table, "compare": verdicts.plot(rows)}
        page.write_files(local_path(options.files), contents)
        print(f"Wrote compare_table.csv and compare.pdf in {options.files}.")

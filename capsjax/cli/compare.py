"""Find out whether routing helps on your data."""

import argparse
from pathlib import Path

from capsjax.cli import train
from capsjax.errors import InputError
from capsjax.files import local_path, write_json
from capsjax.outputs import require_replaceable_results, write_plot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    train.add_recipe_arguments(parser)
    add = parser.add_argument
    add("--rules", nargs="+", default=["dynamic", "optim"], help="beside uniform and a CNN")
    add("--passes", nargs="+", type=int, default=[3], help="default: 3")
    add("--seeds", type=int, default=3, help="how many (default: 3)")
    add("--workdir", help="holds the runs and the results (default: under runs/)")


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis import compare
    from capsjax.data.sources import load_dataset, reading_of

    if not (options.data or options.config):
        raise InputError("Say what to compare on, with --data or --config.")
    if options.seeds < 2:
        raise InputError("--seeds must be 2 or more, since one seed cannot show the noise.")
    config = train.configure(options, options.config or options.model or "rescaps")
    workdir = options.workdir and local_path(options.workdir)
    dataset = load_dataset(config.data.source, reading_of(config.data))
    plans = compare.variants(config, dataset, options.rules, options.passes)
    folder = workdir or Path("runs", f"compare_{Path(dataset.source).stem}")
    require_replaceable_results(folder / "compare.json", compare.are_rows)
    rows = compare.compare(plans, dataset, options.seeds, folder)
    write_json(folder / "compare.json", rows)
    write_plot(folder / "compare.png", compare.plot(rows))
    print(f"\n{compare.table(rows)}\n\n± is a 95% interval over {options.seeds} paired seeds.")
    print(f"Wrote compare.json and compare.png in {folder}.")

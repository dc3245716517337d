"""Find out whether capsules, routing or any setting help on your data."""

import argparse
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from capsjax.cli import recipe, varying
from capsjax.data.reading import Reading
from capsjax.errors import InputError
from capsjax.files import local_path
from capsjax.messages import counted
from capsjax.models.contract import Model
from capsjax.settings.keys import Settings
from capsjax.tasks.registry import TASKS
from capsjax.tasks.task import SEEN

if TYPE_CHECKING:
    from capsjax.analysis.paper_files import Results
    from capsjax.analysis.verdicts import Row
    from capsjax.training.preparation import Preparer

_USUAL_RULES = ("dynamic", "optim")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    recipe.add_arguments(parser)
    recipe.add_training_arguments(parser)
    add = parser.add_argument
    add(
        "--rules",
        nargs="+",
        help="beside uniform, and a CNN, a U-Net or a linear head (default: dynamic optim)",
    )
    add("--passes", nargs="+", type=int, help="default: 3")
    varying.add_arguments(parser)
    add("--seeds", type=int, default=3, help="how many (default: 3)")
    add("--files", metavar="FOLDER", help="gets the tables and the PDF (default: the workdir)")
    add("--workdir", help="holds the runs and the results (default: under runs/)")


def run(options: argparse.Namespace) -> None:
    from capsjax.analysis import compare, own_code, paired_runs, verdicts
    from capsjax.analysis.paper_files import Results
    from capsjax.training.plan import make_plan
    from capsjax.training.preparation import Preparer

    if not (recipe.data_named(options) or options.config):
        raise InputError("Say what to compare on, with --data or --config.")
    if options.seeds < 2:
        raise InputError("--seeds must be 2 or more, since one seed cannot show the noise.")
    varied, preparer_of = varying.combinations(options), functools.cache(Preparer)
    has_rules = options.rules or options.passes or not varied
    settings = _configured(options, {} if has_rules else next(iter(varied.values())), preparer_of)
    path = options.workdir and local_path(options.workdir)
    source = (preparer := preparer_of(settings.data.source)).for_run(settings).dataset.source
    workdir = paired_runs.Workdir(
        path or Path("runs", f"compare_{recipe.run_name(options, source)}")
    )

    of_rules, ablation, of_first_rule = {}, {}, dict[str, str]()
    if has_rules:
        rules, passes = options.rules or _USUAL_RULES, options.passes or [3]
        plans = compare.variants(settings, preparer, rules, passes)
        of_rules = {name: workdir.variant(name, plan, preparer) for name, plan in plans.items()}
        paired_runs.require_the_same_test_cases(list(of_rules.values()), options.seeds)
        routing = compare.routing_keys(settings, rules[0], max(passes))
        of_first_rule = {key: str(x) for key, x in routing.items()}
    for name, changes in varied.items():
        own = _configured(options, of_first_rule | changes, preparer_of)
        plan = make_plan(own, preparer := preparer_of(own.data.source))
        ablation[name] = workdir.variant(", ".join([*list(of_rules)[:1], name]), plan, preparer)

    tables = [(of_rules, verdicts.summarise), (ablation, verdicts.summarise_an_ablation)]
    tables = [(variants, summarise) for variants, summarise in tables if variants]
    for_a_paper = local_path(options.files) if options.files else workdir.path
    outputs = [
        Results(workdir.path / f"{stem}.json", verdicts.are_rows, for_a_paper)
        for stem in ("compare", "ablation")[: len(tables)]
    ]
    by_home = {x.home: x for x in (*of_rules.values(), *ablation.values())}
    for variant in by_home.values() if options.imports else ():
        own_code.require_unchanged(variant.plan, variant.home)
    paired_runs.announce(list(by_home.values()), options.seeds)
    for (variants, summarise), output in zip(tables, outputs, strict=True):
        _show(summarise(paired_runs.train_all(variants, options.seeds)), output)


def _configured(
    options: argparse.Namespace,
    changes: Mapping[str, str],
    preparer_of: Callable[[str], "Preparer"],
) -> Settings:
    """As if these keys had been set on the command line too."""
    options = argparse.Namespace(**vars(options) | {"overrides": options.overrides | changes})
    for flag, key in recipe.FLAGS.items():
        if key in changes:  # So --data may name the first of several data sets.
            setattr(options, flag, None)
    if "model.name" in changes:  # All the models get one recipe.
        options.config, options.model = options.config or options.model, None
    if named := recipe.named(options):
        return recipe.configure(options, named)
    data = recipe.data_asked_for(options)
    # Data that has both classes and masks is compared on its classes, unless a flag says masks.
    on_masks = data.masks or data.classes or data.foreground or data.void or data.within
    dataset = preparer_of(data.source).load(Reading.of(data), TASKS if on_masks else Model.tasks)
    return recipe.configure(options, dataset.recipe)


def _show(rows: list["Row"], output: "Results") -> None:
    from capsjax.analysis import paper_files, verdicts

    print(f"\n{paper_files.as_markdown(table := verdicts.table(rows))}")
    print(
        f"The 95% intervals are over {len(rows[0]['scores'])} paired seeds and the choice of "
        f"{rows[0]['test_count']:,} test cases. Those with ± hold all together."
    )
    if others := [row["variant"] for row in rows if not row["is_paired"]]:
        print(f"On other test images than the first, and so less sure: {'; '.join(others)}.")
    if copies := rows[0]["test_copies"]:
        print(f"Left out: {counted(copies, 'test image')} {SEEN}.")
    print(output.write(rows, table, verdicts.plot(rows)), flush=True)

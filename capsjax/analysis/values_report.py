"""What the report on a regression holds besides."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from capsjax.analysis.drawing import panels, short
from capsjax.analysis.labelling_report import LabellingReport
from capsjax.ops.counting import divide_up
from capsjax.tasks.tables import Section
from capsjax.tasks.value_evaluation import ValueEvaluation

_MOST_TARGETS, _MOST_COLUMNS, _MOST_POINTS_AS_SHAPES = 9, 3, 1000


class ValuesReport(LabellingReport):
    _evaluation: ValueEvaluation
    _red_means = "Red places raise the predicted value of the first target, and blue ones lower it."

    def _figures(self) -> Iterator[Section]:
        reading = "Right predictions lie on the dotted line. The grey one is the baseline's."
        yield Section("predicted", "Predicted against true", reading, plot_values(self._evaluation))
        yield from super()._figures()


def plot_values(evaluation: ValueEvaluation) -> Figure:
    names = evaluation.task.class_names[:_MOST_TARGETS]
    rows, columns = divide_up(len(names), _MOST_COLUMNS), min(len(names), _MOST_COLUMNS)
    figure, grid = panels(rows, columns, rows * min(4.2, 7 / columns), min(5 * columns, 7))
    for axes in grid.flat[len(names) :]:
        axes.remove()
    for number, (axes, name) in enumerate(zip(grid.flat, map(short, names), strict=False)):
        both = np.array([x[:, number] for x in (evaluation.labels, evaluation.scores)])
        is_crowded, ends = (
            evaluation.count > _MOST_POINTS_AS_SHAPES,
            (np.nanmin(both), np.nanmax(both)),
        )
        axes.axhline(evaluation.means[:, number].mean(), color="lightgrey", zorder=0)
        axes.scatter(
            *both, s=4 if is_crowded else 12, alpha=0.5, linewidths=0, rasterized=is_crowded
        )
        axes.plot(ends, ends, ":", color="black")
        axes.set_xlabel(f"true {name}", parse_math=False)
        axes.set_ylabel(f"predicted {name}", parse_math=False)
        axes.set_box_aspect(1)
    return figure

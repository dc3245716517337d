"""Which view a task needs, and which scaling its data."""

from collections.abc import Sequence

from capsjax.tasks.structures import Structures
from capsjax.tasks.task import Task
from capsjax.views.patches import Patches
from capsjax.views.preprocessing import Preprocessing
from capsjax.views.scan_preprocessing import ScanPreprocessing
from capsjax.views.signal_preprocessing import SignalPreprocessing
from capsjax.views.signals import Signals
from capsjax.views.view import View
from capsjax.views.whole import Whole


def view_for(task: Task, axes: int) -> type[View]:
    return Signals if axes == 1 else Patches if isinstance(task, Structures) else Whole


def preprocessing_for(axes: int, modalities: Sequence[str]) -> type[Preprocessing]:
    return SignalPreprocessing if axes == 1 else ScanPreprocessing if modalities else Preprocessing

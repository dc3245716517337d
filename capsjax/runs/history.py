"""The rows that a run has logged."""

import contextlib
import json
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    """All rows but one that was cut short."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):
            if isinstance(row := json.loads(line), dict) and "step" in row:
                rows.append(row)
    return rows

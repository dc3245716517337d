"""The cells of spreadsheets and of Parquet files, as text."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capsjax.errors import InputError
from capsjax.files import is_io_failure

WORKBOOKS, PARQUET = (".xlsx", ".xlsm", ".xls", ".ods"), ".parquet"

_MOST_CELLS = 20_000_000

Rows = list[list[str]]


def sheets_of(path: Path) -> dict[str, Rows]:
    """By their names. Hidden ones are left out."""
    import python_calamine

    can_merge = path.suffix.lower() != ".ods"
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            shown = (x for x in book.sheets_metadata if x.visible == x.visible.Visible)
            sheets = [book.get_sheet_by_name(x.name, load_merged_cells=can_merge) for x in shown]
            if any((x.total_height + 1) * (x.total_width + 1) > _MOST_CELLS for x in sheets):
                raise InputError(f"{path} spans over {_MOST_CELLS:,} cells. Delete the stray ones.")
            return {sheet.name: _rows_of(sheet, can_merge) for sheet in sheets}
    except (python_calamine.CalamineError, OSError) as error:
        if is_io_failure(error):
            raise
        raise InputError(f"{path} cannot be opened ({error}). Save it again, or as CSV.") from None


def _rows_of(sheet: Any, can_merge: bool) -> Rows:
    """A cell that is merged with those below it holds for each of their rows."""
    rows = [list(map(as_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if can_merge else ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def records_of(path: Path, with_images: bool = True) -> Iterator[dict[str, Any]]:
    """The rows of a Parquet file. An image is its bytes and its name, and a class is its name."""
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            images, classes = _image_columns(file.schema_arrow), _classes_of(file.schema_arrow)
            columns = [x for x in file.schema_arrow.names if with_images or x not in images]
            for batch in file.iter_batches(64, columns=columns):
                for row in batch.to_pylist():
                    yield {
                        key: _named(x, classes[key]) if key in classes else x
                        for key, x in row.items()
                    }
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        if is_io_failure(error):
            raise
        raise InputError(f"{path} cannot be opened ({error}). Download it again.") from None


def holds_images(path: Path) -> bool:
    """Whether this is a Parquet file with their bytes, and not a list of their paths."""
    if path.suffix.lower() != PARQUET:
        return False
    return any(map(bytes_of, next(records_of(path), {}).values()))


def bytes_of(value: object) -> bytes:
    """Those of an image, or none."""
    content = value.get("bytes") if isinstance(value, dict) else value
    return content if isinstance(content, bytes) else b""


def as_cell(value: object) -> str:
    if isinstance(value, list):
        return "|".join(map(as_cell, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _image_columns(schema: Any) -> set[str]:
    return {field.name for field in schema if "binary" in str(field.type)}


def _classes_of(schema: Any) -> dict[str, list[str]]:
    """Hugging Face keeps the names of a column's numbers beside the schema."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = described.get("info", {}).get("features", {}).items()
    inner = ((key, x[0] if isinstance(x, list) else x.get("feature", x)) for key, x in features)
    return {key: x["names"] for key, x in inner if isinstance(x.get("names"), list)}


def _named(number: Any, classes: list[str]) -> Any:
    """-1 stands where the class is kept secret, as it is in many test sets."""
    if isinstance(number, list):
        return [_named(x, classes) for x in number]
    if not isinstance(number, int) or number >= len(classes):
        return number
    return classes[number] if number >= 0 else None

"""The list of config keys, for `--help` and for the manual, which `python -m` on this prints."""

import textwrap
import typing
from collections.abc import Iterator

from pydantic.fields import FieldInfo

from capsjax.settings.keys import Trait, declarations


def as_text() -> str:
    lines = []
    for key, default, meaning in _entries():
        lines.append(f"  {key} (default: {default})")
        lines += textwrap.wrap(meaning, 78, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines).replace("`", "")


def as_markdown() -> str:
    rows = [f"| `{key}` | {default} | {meaning} |" for key, default, meaning in _entries()]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


def _entries() -> Iterator[tuple[str, str, str]]:
    for key, field in declarations():
        default = "empty" if field.default in ("", ()) else str(field.default)
        traits = [trait.value for trait in Trait if trait in field.metadata]
        yield (
            key,
            default,
            " ".join([*(field.description or "").split(), *_choices(field), *traits]),
        )


def _choices(field: FieldInfo) -> list[str]:
    if typing.get_origin(field.annotation) is not typing.Literal:
        return []
    return [f"One of: {', '.join(typing.get_args(field.annotation))}."]


if __name__ == "__main__":
    print(as_markdown())

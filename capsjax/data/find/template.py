"""A path with fields, such as "{label}/{group}_*.png", and the paths that fit it."""

import dataclasses
import functools
import re
import unicodedata

from capsjax.data.formats import suffixes
from capsjax.errors import InputError

FIELDS = ("case", "label", "group", "split", "structure", "channel")

Fields = tuple[tuple[str, str], ...]  # Each name with its text.

_WILDCARD = re.compile(r"(\{[^{}/]*\}|\*+)")
_FIELD = re.compile(rf"\{{({'|'.join(FIELDS)})(?::(long|short))?\}}", re.IGNORECASE)
_MOST_IN_A_NAME = 5  # The time of a match grows with this power of a name's length.


def is_template(text: str) -> bool:
    return bool(re.search(r"\{[a-zA-Z][^{}/]*\}", text))


@dataclasses.dataclass(frozen=True)
class Template:
    """`*` is any part of a name and `**` any folders. One that gives no suffix takes any."""

    text: str

    def __post_init__(self) -> None:
        for name in self.levels:
            wildcards = _WILDCARD.findall(name)
            if unknown := [x for x in wildcards if x[0] == "{" and not _FIELD.fullmatch(x)]:
                known = ", ".join(f"{{{x}}}" for x in FIELDS)
                raise InputError(f"{self.text} has {unknown[0]}. The fields are {known}, and *.")
            if len(wildcards) > _MOST_IN_A_NAME:
                raise InputError(f"{name} has over {_MOST_IN_A_NAME} fields and stars. Join some.")

    @functools.cached_property
    def levels(self) -> list[str]:
        text = unicodedata.normalize("NFC", self.text.strip()).replace("\\", "/")
        *folders, last = (x for x in re.sub(r"(\*\*/)+", "**/", text).split("/") if x != ".")
        return [*folders, *(["**", "*"] if last in ("", "**") else [last.removesuffix(".*")])]

    @functools.cached_property
    def home(self) -> str:
        """The folders before the first field or star, each with its slash."""
        return "".join(_WILDCARD.split("/".join(self.levels))[0].rpartition("/")[:2])

    def match(self, path: str) -> Fields | None:
        """`path` has forward slashes, and starts where the template does."""
        path = unicodedata.normalize("NFC", path)
        if not self._has_a_suffix:
            folders, slash, name = path.rpartition("/")
            path = folders + slash + suffixes.stem_of(name)
        found = self._pattern.fullmatch(path)
        return tuple(found.groupdict().items()) if found else None

    def readings(self) -> list["Template"]:
        """A name like "{label}_{case}" may part "a_b_c" in two ways. Then there is one for each."""

        def with_first_field(name: str, length: str) -> str:
            is_open = len(set(_WILDCARD.findall(name))) > 1 and ":" not in name
            return _FIELD.sub(rf"{{\1:{length}}}", name, count=1) if is_open else name

        each = ("/".join(with_first_field(x, y) for x in self.levels) for y in ("short", "long"))
        return list(map(Template, dict.fromkeys(each)))

    def tail(self) -> "Template":
        """For files in any folder, which have no labels: from where a case is named, or the end."""
        marks = ("{case", "{channel", "{structure")
        own = [n for n, x in enumerate(self.levels) if any(map(x.lower().__contains__, marks))]
        start = min(own, default=len(self.levels) - 1)
        return Template("/".join(("**", *self.levels[start:])))

    def first_miss(self, paths: list[str]) -> tuple[str, str]:
        """The first name of the template that no path fits, and the path that gets furthest."""
        for depth, name in enumerate(self.levels[:-1], 1):
            start = Template("/".join((*self.levels[:depth], "**")))
            if not (fitting := [x for x in paths if start.match(x) is not None]):
                return name, paths[0]
            paths = fitting
        return self.levels[-1], paths[0]

    @functools.cached_property
    def _has_a_suffix(self) -> bool:
        return bool(re.search(r"\.[a-zA-Z]\w*$", self.levels[-1]))

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        seen: set[str] = set()

        def of_name(name: str) -> str:
            # What stands before a long field is short, and the other way round.
            parts, stated = _WILDCARD.split(name), re.search(r":(long|short)\}", name)
            usual = "?" * bool(stated and stated[1] == "long")
            for n, part in enumerate(parts):
                if not (field := _FIELD.fullmatch(part)):
                    parts[n] = f"[^/]*{usual}" if n % 2 else re.escape(part).replace(r"\?", "[^/]")
                elif (key := field[1].lower()) in seen:
                    parts[n] = f"(?P={key})"
                else:
                    seen.add(key)
                    greed = {"long": "", "short": "?"}.get(field[2], usual)
                    parts[n] = f"(?P<{key}>[^/]+{greed})"
            return "".join(parts)

        folders = ("(?:[^/]*/)*" if x == "**" else f"{of_name(x)}/" for x in self.levels[:-1])
        return re.compile("".join(folders) + of_name(self.levels[-1]), re.IGNORECASE)

"""The public surface of whichever capsjax is imported. Run as a script, it prints that as JSON."""

import contextlib
import inspect
import io
import json
import re
from pathlib import Path

import capsjax
from capsjax import analysis
from capsjax.cli.main import main

COMMANDS = ("train", "evaluate", "predict", "export", "report", "compare", "bench")


def signatures():
    """The parameters in order, with their plain defaults."""

    def describe(parameter):
        is_plain = isinstance(parameter.default, bool | int | float | str | tuple | None)
        return f"{parameter.name}={parameter.default!r}" if is_plain else parameter.name

    public = {name: getattr(home, name) for home in (capsjax, analysis) for name in home.__all__}
    return {
        name: [
            describe(parameter)
            for parameter in inspect.signature(x).parameters.values()
            if parameter.name not in ("parent", "name") or inspect.isfunction(x)
        ]
        for name, x in public.items()
        if not name.endswith("Error")
    }


def flags():
    found = {}
    for command in COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            main([command, "--help"])
        found[command] = re.findall(r"^  (--[\w-]+)", text.getvalue(), re.MULTILINE)
    return found


def configs():
    """The values of each named config, and each model's defaults."""

    def dotted(config):
        sections = {key: x for key, x in config.to_dict().items() if isinstance(x, dict)}
        values = {key: x for key, x in config.items() if key not in sections}
        return values | {f"{s}.{key}": x for s in sections for key, x in sections[s].items()}

    names = [path.stem for path in Path(capsjax.__file__).parents[1].glob("configs/*.py")]
    found = {name: dotted(capsjax.get_config(name)) for name in sorted(names)}
    return found | {
        f"model={x}": dotted(capsjax.get_config(model=x)) for x in capsjax.list_models()
    }


PARTS = {"signatures": signatures, "flags": flags, "configs": configs}

if __name__ == "__main__":
    parts = {name: part() for name, part in PARTS.items()}
    rows = {
        name: ",\n".join(f"  {json.dumps(key)}: {json.dumps(x)}" for key, x in part.items())
        for name, part in parts.items()
    }
    print("{" + ",\n".join(f'"{name}": {{\n{text}\n}}' for name, text in rows.items()) + "}")

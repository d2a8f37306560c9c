"""Reads the TOML configuration, and turns a mistake in it into one message."""

import difflib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from ..engines.errors import InputError
from .config import FORMAT_VERSION, Config
from .flightlog.files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_MB = 1
# What a line that is not TOML looks like, and its cure. The first that fits is given.
_SLIPS = {
    "\N{NO-BREAK SPACE}": "It has a no-break space, as text from a web page does. Type it again.",
    r"^[^=\[]*$": "Start a title or a remark with #, and write a setting as key = value.",
    r"\\": "Write a path with / in place of \\.",
    r"=\s*[-+]?\d+,\d": "Write a decimal point, not a comma.",
    r"=\s*(?i:true|false)\b": "Write true and false in lower case.",
    r";": "Put one setting on a line, with no semicolon, and start a remark with #.",
}
_IF_MISSING = {
    "version": f"Put version = {FORMAT_VERSION} on the first line.",
    "mode": 'Above the first section, put mode = "shadow" to publish no position, '
    'mode = "feed" to send it to the autopilot, or mode = "failover" to switch to it too.',
}


def read_config(path: Path) -> Config:
    text = read_text(path, _MAX_MB, "Give --config the TOML file, which `pilotage init` writes.")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. {_cure(text, error)}") from error

    version = document.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has version {version}, and this Pilotage reads {FORMAT_VERSION}. Upgrade it."
        )
    try:
        return Config.model_validate(document, context={"folder": path.absolute().parent})
    except ValidationError as error:
        # A mistyped key also makes the right one missing, and is the more useful half.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(f"{path}: {_explain(first)}") from error


def _cure(text: str, error: Exception) -> str:
    number = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1 if number else -1].partition("#")[0]
    usual = 'Write key = value, with text in straight quotes, as in mode = "shadow".'
    return next((cure for slip, cure in _SLIPS.items() if re.search(slip, line)), usual)


def _explain(problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    fields = dict(_fields(Config))
    if problem["type"] == "extra_forbidden":
        return f"there is no setting {key!r:.80}. Did you mean {_spell(_nearest_key(key), fields)}?"
    if problem["type"] == "missing":
        return f"{_spell(key, fields)} is missing. {_IF_MISSING.get(key, 'Add it.')}"
    if problem["type"] == "model_type":
        return f"{key} is a section. Put [{key}] on a line of its own, with its settings below."

    cause = "It should be a path in quotes" if problem["type"] == "path_type" else problem["msg"]
    message = f"{key} is {problem['input']!r:.80}. {cause.removeprefix('Value error, ')}."
    if key in fields and get_origin(fields[key].annotation) is Literal:
        choices = [c for c in get_args(fields[key].annotation) if isinstance(c, str)]
        for choice in difflib.get_close_matches(str(problem["input"]).lower(), choices, 1):
            message += f' Did you mean "{choice}"?'
    return message


def _nearest_key(key: str) -> str:
    """The likest name. Its own section has the edge, but a setting may be in the wrong one."""
    section, _, name = key.lower().rpartition(".")

    def likeness(valid: str) -> float:
        valid_section, _, valid_name = valid.rpartition(".")
        ratio = difflib.SequenceMatcher(None, name[:80], valid_name).ratio()
        return ratio + 0.15 * (valid_section == section)

    return max((valid for valid, _ in _fields(Config)), key=likeness)


def _spell(key: str, fields: dict[str, FieldInfo]) -> str:
    section, _, name = key.rpartition(".")
    if key in fields and _section_of(fields[key]):
        return f"the section [{key}]"
    return f"'{name}' in [{section}]" if section else f"the top-level '{name}'"


def _fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        yield prefix + name, field
        if section := _section_of(field):
            yield from _fields(section, f"{prefix}{name}.")


def _section_of(field: FieldInfo) -> type[BaseModel] | None:
    for kind in (field.annotation, *get_args(field.annotation)):
        if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel):
            return kind
    return None

"""Checking values and JSON files against a schema, with errors that say what to mend."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from edgerun.core.limits import read_text
from edgerun.errors import ModelError

_T = TypeVar("_T")


def explain(error: Exception, schema: Any) -> str:
    """msgspec's message, with the valid values where it says only that one is invalid."""
    text = str(error)
    field = re.fullmatch(r"Invalid enum value .* at `.*\.(\w+)(\[\d+\])*`", text, re.DOTALL)
    if field is None:
        return text
    values = dict.fromkeys(_choices(msgspec.inspect.type_info(schema), field[1], False))
    return f"{text}; expected one of {', '.join(values)}"


def _choices(kind: Any, name: str, is_inside: bool) -> Iterator[str]:
    if is_inside and isinstance(kind, msgspec.inspect.LiteralType):
        yield from map(repr, kind.values)
    elif is_inside and isinstance(kind, msgspec.inspect.BoolType):
        yield from ("true", "false")
    for field in getattr(kind, "fields", ()):
        yield from _choices(field.type, name, field.encode_name == name)
    inner = [getattr(kind, "item_type", None), getattr(kind, "type", None)]
    for each in (*getattr(kind, "types", ()), *getattr(kind, "item_types", ()), *inner):
        if each is not None:
            yield from _choices(each, name, is_inside)


def read_json(path: Path) -> Any:
    try:
        return msgspec.json.decode(read_text(path))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(
            f"{path} is cut off or not valid JSON ({error}). Copy it again from the build."
        ) from error


def convert(document: object, schema: type[_T], origin: Path | str) -> _T:
    try:
        return msgspec.convert(document, schema, strict=False)
    except msgspec.ValidationError as error:
        cause = explain(error, schema)
        raise ModelError(f"{origin}: {cause}. Copy it again from the build.") from error

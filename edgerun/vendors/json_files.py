"""Reading the JSON files that come with a model, with errors that name the file."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from edgerun.core.limits import read_text
from edgerun.core.validation import explain
from edgerun.errors import ModelError

_T = TypeVar("_T")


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

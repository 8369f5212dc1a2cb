"""Keeps what the runtime says of a 2.0 build as JSON, so that a replay can do without it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from edgerun.core.arrays import Shape
from edgerun.core.spec import Padding, TensorSpec
from edgerun.core.validation import convert
from edgerun.vendors.axelera.manifest import check_program
from edgerun.vendors.axelera.runtime import Description, describe
from edgerun.vendors.hashing import hash_files


class _Tensor(msgspec.Struct):
    name: str
    shape: Shape
    dtype: Literal["int8", "uint8", "int16", "uint16", "int32", "float32"]
    source_shape: Shape
    padding: Padding
    scale: float
    zero_point: int | float


class _Stored(msgspec.Struct):
    inputs: list[_Tensor]
    outputs: list[_Tensor]
    properties: dict[str, Any]


class Descriptions:
    """Answers from `recorded` where it can, and else asks the runtime."""

    def __init__(self, recorded: Mapping[str, Any]) -> None:
        self._recorded = recorded
        self.given: dict[str, Any] = {}  # like `recorded`, by the program's hash

    def __call__(self, program: Path) -> Description:
        check_program(program)
        if (key := hash_files(program)) in self._recorded:
            stored = convert(self._recorded[key], _Stored, "The recording's description")
            return Description(_specs(stored.inputs), _specs(stored.outputs), stored.properties)
        description = describe(program)
        self.given[key] = {
            "inputs": list(map(_fields, description.inputs)),
            "outputs": list(map(_fields, description.outputs)),
            "properties": msgspec.to_builtins(description.properties, enc_hook=_plain),
        }
        return description


def _fields(tensor: TensorSpec) -> dict[str, Any]:
    fields = {name: getattr(tensor, name) for name in _Tensor.__struct_fields__}
    return fields | {"dtype": tensor.dtype.name}


def _specs(tensors: list[_Tensor]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(
            t.name, t.shape, np.dtype(t.dtype), t.source_shape, t.padding, t.scale, t.zero_point
        )
        for t in tensors
    )


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)

"""The size to which a network resizes its own input. Reading it needs no `onnx` package."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from edgerun.core.arrays import Shape

# Field numbers in onnx.proto.
_GRAPH = 7
_NODES, _INITIALIZERS = 1, 5
_INPUTS, _OP_TYPE = 1, 4
_NAME, _RAW_DATA = 8, 9
_SIZES = 3  # among a Resize's inputs


def inner_shape(path: Path, input_name: str) -> Shape | None:
    """The constant shape that a Resize gives the input, if nothing else reads that input."""
    from google.protobuf.message import DecodeError

    try:
        graph = _fields(b"".join(_fields(path.read_bytes())[_GRAPH]))
        readers = [n for n in map(_fields, graph[_NODES]) if input_name.encode() in n[_INPUTS]]
        if [node[_OP_TYPE] for node in readers] != [[b"Resize"]]:
            return None
        for tensor in map(_fields, graph[_INITIALIZERS]):
            if tensor[_NAME] == readers[0][_INPUTS][_SIZES:]:
                return tuple(np.frombuffer(b"".join(tensor[_RAW_DATA]), "<i8").tolist())
    except DecodeError:  # onnxruntime also opens a format of its own
        pass
    return None


def _fields(message: bytes) -> dict[int, list[Any]]:
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):  # type: ignore[attr-defined]
        fields[field.field_number].append(field.data)
    return fields

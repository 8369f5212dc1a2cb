"""Numbers and names that only a graph's nodes hold. Reading them needs no `onnx` package."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edgerun.core.arrays import Shape

Fields = dict[int, list[Any]]

# Field numbers in onnx.proto.
_GRAPH = 7
_NODES, _INITIALIZERS = 1, 5
_INPUTS, _OUTPUTS, _OP_TYPE, _ATTRIBUTES = 1, 2, 4, 5
_TENSOR, _SUBGRAPH = 5, 6
_DATA_TYPE, _NAME, _RAW_DATA, _EXTERNAL_DATA = 2, 8, 9, 13
_KEY, _VALUE = 1, 2
_INT64 = 7


def inner_shape(path: Path, input_name: str) -> Shape | None:
    """The constant shape that a Resize gives the input, if nothing else reads that input."""
    nodes, integers = _read(path)
    readers = [node for node in nodes if input_name.encode() in node[_INPUTS]]
    if [(node[_OP_TYPE], len(node[_INPUTS])) for node in readers] != [([b"Resize"], 4)]:
        return None
    return integers.get(readers[0][_INPUTS][3])


def ranked_classes(path: Path) -> int | None:
    """A TopK ranks pairs of box and class, so its indices are divided by the number of classes."""
    nodes, integers = _read(path)
    indices = {node[_OUTPUTS][1] for node in nodes if node[_OP_TYPE] == [b"TopK"]}
    divisors = {
        count
        for node in nodes
        if node[_OP_TYPE] in ([b"Div"], [b"Mod"]) and node[_INPUTS][0] in indices
        for count in integers.get(node[_INPUTS][1], ())
    }
    return divisors.pop() if len(divisors) == 1 else None


def external_files(path: Path) -> list[Path]:
    """The files beside an ONNX file that hold its weights, as far as they exist."""
    entries = (_fields(e) for tensor in _tensors(_graph(path)) for e in tensor[_EXTERNAL_DATA])
    names = {b"".join(entry[_VALUE]) for entry in entries if entry[_KEY] == [b"location"]}
    return [file for name in sorted(names) if (file := path.parent / os.fsdecode(name)).is_file()]


def _tensors(graph: Fields) -> Iterator[Fields]:
    yield from map(_fields, graph[_INITIALIZERS])
    for node in map(_fields, graph[_NODES]):
        for attribute in map(_fields, node[_ATTRIBUTES]):
            yield from map(_fields, attribute[_TENSOR])
            for subgraph in map(_fields, attribute[_SUBGRAPH]):
                yield from _tensors(subgraph)


def _graph(path: Path) -> Fields:
    from google.protobuf.message import DecodeError

    try:
        return _fields(b"".join(_fields(path.read_bytes())[_GRAPH]))
    except DecodeError:  # onnxruntime also opens a format of its own
        return _fields(b"")


def _read(path: Path) -> tuple[list[Fields], dict[bytes, tuple[int, ...]]]:
    """The nodes, and the int64 constants by name."""
    graph = _graph(path)
    nodes = list(map(_fields, graph[_NODES]))
    tensors = {b"".join(each[_NAME]): each for each in map(_fields, graph[_INITIALIZERS])}
    for node in nodes:
        if node[_OP_TYPE] == [b"Constant"]:
            tensors[node[_OUTPUTS][0]] = _fields(b"".join(_fields(node[_ATTRIBUTES][0])[_TENSOR]))
    return nodes, {
        name: tuple(np.frombuffer(tensor[_RAW_DATA][0], "<i8").tolist())
        for name, tensor in tensors.items()
        if tensor[_DATA_TYPE] == [_INT64] and tensor[_RAW_DATA]
    }


def _fields(message: bytes) -> Fields:
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):  # type: ignore[attr-defined]
        fields[field.field_number].append(field.data)
    return fields

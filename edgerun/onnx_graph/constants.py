"""Numbers and names that only a graph's nodes hold. Reading them needs no `onnx` package."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edgerun.core.arrays import Shape

Fields = dict[int, list[Any]]

# Field numbers in onnx.proto.
_IR_VERSION, _GRAPH, _OPSETS = 1, 7, 8
_NODES, _INITIALIZERS, _GRAPH_INPUTS, _GRAPH_OUTPUTS = 1, 5, 11, 12
_VALUE_NAME = 1
_INPUTS, _OUTPUTS, _OP_TYPE, _ATTRIBUTES = 1, 2, 4, 5
_TENSOR, _SUBGRAPH = 5, 6
_DATA_TYPE, _NAME, _RAW_DATA, _EXTERNAL_DATA = 2, 8, 9, 13
_KEY, _VALUE = 1, 2
_INT64 = 7
_AFFINE = ([b"BatchNormalization"], [b"Add"], [b"Mul"])  # a batch norm, whole or in parts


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


def has_attention(path: Path) -> bool:
    """Whether a softmax weights a later product, as in a transformer."""
    kinds = [b"".join(_fields(node)[_OP_TYPE]) for node in _graph(path)[_NODES]]
    after = kinds[kinds.index(b"Softmax") :] if b"Softmax" in kinds else ()
    return bool({b"MatMul", b"Einsum"} & set(after)) or b"attention" in b" ".join(kinds).lower()


def first_convolution(path: Path, input_name: str) -> bytes | None:
    """A model that ends after the input's first convolution and its batch normalization."""
    model = _model(path)
    graph = _fields(b"".join(model[_GRAPH]))
    nodes, reached = list(map(_fields, graph[_NODES])), {input_name.encode()}
    for last in (node for node in nodes if reached.intersection(node[_INPUTS])):
        if last[_OP_TYPE] == [b"Conv"]:
            break
        reached.update(last[_OUTPUTS])
    else:
        return None
    for node in nodes:
        name = last[_OUTPUTS][0]
        follows = node[_OP_TYPE] in _AFFINE and name in node[_INPUTS]
        if follows and sum(each[_INPUTS].count(name) for each in nodes) == 1:
            last = node
    needed, kept = {last[_OUTPUTS][0]}, []
    for node, stored in reversed(list(zip(nodes, graph[_NODES], strict=True))):
        if needed.intersection(node[_OUTPUTS]):
            needed.update(node[_INPUTS])
            kept.append(stored)
    weights = [each for each in graph[_INITIALIZERS] if needed.intersection(_fields(each)[_NAME])]
    inputs = [i for i in graph[_GRAPH_INPUTS] if needed.intersection(_fields(i)[_VALUE_NAME])]
    stem = (
        _encoded(_NODES, reversed(kept))
        + _encoded(_INITIALIZERS, weights)
        + _encoded(_GRAPH_INPUTS, inputs)
        + _encoded(_GRAPH_OUTPUTS, [_encoded(_VALUE_NAME, last[_OUTPUTS][:1])])
    )
    version = b"".join(_varint(_IR_VERSION << 3) + _varint(each) for each in model[_IR_VERSION])
    return version + _encoded(_GRAPH, [stem]) + _encoded(_OPSETS, model[_OPSETS])


def _encoded(field: int, values: Iterable[bytes]) -> bytes:
    return b"".join(_varint(field << 3 | 2) + _varint(len(value)) + value for value in values)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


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
    return _fields(b"".join(_model(path)[_GRAPH]))


def _model(path: Path) -> Fields:
    from google.protobuf.message import DecodeError

    try:
        return _fields(path.read_bytes())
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

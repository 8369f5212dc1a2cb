"""How the stand-in loads a HEF from bytes: it checks and reads them as HailoRT does.

It shares no code with edgerun's reader, and knows only plain layers with no op behind them.
"""

import hashlib
import struct
import zlib
from collections import defaultdict
from types import SimpleNamespace

import xxhash

from tests.support import hefs

_HEADER_BYTES = {0: 32, 1: 28, 2: 44, 3: 56}
_ORDERS = {number: name for name, number in hefs.FORMATS.items()}
_CORRUPTED, _INTERNAL_FAILURE = 91, 8


def load(content, require):
    """What `<stem>.expected.json` would hold. `require(condition, rule, status)` refuses."""
    version, length = struct.unpack_from(">II", content, 4)
    body = content[_HEADER_BYTES[version] :]
    checksums = {
        0: (16, hashlib.md5(body).digest()),
        1: (12, struct.pack(">I", zlib.crc32(body))),
    }
    at, checksum = checksums.get(version, (12, xxhash.xxh3_64_digest(body)))
    require(content[at : at + len(checksum)] == checksum, "a stale checksum", _CORRUPTED)
    weights = struct.unpack_from(">Q", content, at + len(checksum))[0] if version else 0
    extra = struct.unpack_from(">Q", content, 32)[0] if version == 3 else 0
    require(len(body) == length + weights + extra, "a stale length", _CORRUPTED)
    if version == 3 and any(own := content[40:48]):
        require(own == xxhash.xxh3_64_digest(body[:length]), "a stale protobuf hash", _CORRUPTED)

    root = fields(body[:length])
    architecture = _first(fields(root[1][0]), 1)
    chip = next(name for name, number in hefs.CHIPS.items() if number == architecture)
    per_channel = any(_first(fields(extension), 1) == 25 for extension in root[5])
    groups = [_group(fields(group), require) for group in root[2]]
    runtime = hefs.runtime_record(groups, chip, per_channel)
    return {"container": {"hw_arch": architecture}, "runtime": runtime}


def inputs_on_chip(content, group_name):
    """By name: whether the chip takes NHCW, and whether with no padding or transposing."""
    version, length = struct.unpack_from(">II", content, 4)
    root = fields(memoryview(content)[_HEADER_BYTES[version] :][:length])
    cores = {bytes(fields(core[1][0])[1][0]): core for core in map(_core, map(fields, root[2]))}
    core = cores[group_name.encode()]
    inputs = defaultdict(lambda: SimpleNamespace(is_nhcw=False))
    for edge in _edges(core):
        if edge[3] and not _first(edge, 1):
            layer = fields(edge[3][0])
            base = fields(layer[2][0])
            is_transposed = _first(layer, 6) or _first(fields(core[1][0]), 3)
            inputs[bytes(layer[1][0]).decode()] = SimpleNamespace(
                is_nhcw=_first(base, 7) == 1,
                is_as_given=all(base[n] == base[n + 1] for n in (1, 3, 5)) and not is_transposed,
            )
    return inputs


def streams(content):
    """For each network group, its inputs and then its outputs, as the chip stores them."""
    version, length = struct.unpack_from(">II", content, 4)
    found = {}
    for group in map(fields, fields(content[_HEADER_BYTES[version] :][:length])[2]):
        core, own = _core(group), []
        for edge in _edges(core):
            if not _first(fields(_first(edge, 5, b"")), 3):
                layer = fields(edge[3][0])
                base, plain = fields(layer[2][0]), _layer(layer)
                own.append(
                    SimpleNamespace(
                        name=plain.name,
                        is_output=bool(_first(edge, 1)),
                        shape=plain.shape,
                        padded=(base[2][0], base[4][0], base[6][0]),
                        format=_first(base, 7),
                        value_bytes=base[12][0],
                        scale=plain.scale,
                        zero_point=plain.zero_point,
                    )
                )
        found[fields(core[1][0])[1][0].decode()] = sorted(own, key=lambda each: each.is_output)
    return found


def fields(message):
    """Field number -> its values: integers for varints, and otherwise bytes."""
    found, at = defaultdict(list), 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 == 0:
            value, at = _varint(message, at)
        else:
            size, at = _varint(message, at) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], at)
            value, at = message[at : at + size], at + size
        found[tag >> 3].append(value)
    return found


def _varint(data, at):
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def _first(message, number, default=0):
    return message[number][0] if message[number] else default


def _core(group):
    core = next((fields(op[4][0]) for op in map(fields, group[8]) if op[4]), group)
    return fields(fields(core[7][0])[1][0]) if core[7] else core


def _edges(core):
    return [fields(edge) for context in core[3] for edge in fields(fields(context)[3][0])[2]]


def _group(group, require):
    ops, core = [fields(op) for op in group[8]], _core(group)
    sides = [], []
    for edge in _edges(core):
        require(not any(isinstance(pad, bytes) for pad in edge[7]), "a packed pad index", 26)
        if not _first(fields(_first(edge, 5, b"")), 3):
            sides[_first(edge, 1)].append(_layer(fields(edge[3][0])))
    name = fields(core[1][0])[1][0].decode()
    if any(not op[4] for op in ops):  # a group that was left as it is
        return hefs.Group(name, sides[0], [])
    order = [entry.decode() for entry in group[4] or core[4]]
    is_whole = sorted(order) == sorted(layer.name for layer in sides[1])
    require(is_whole, "a stale output order", _INTERNAL_FAILURE)
    return hefs.Group(name, sides[0], sorted(sides[1], key=lambda layer: order.index(layer.name)))


def _layer(layer):
    base, numbers = fields(layer[2][0]), fields(layer[3][0])
    zero_point, scale = (struct.unpack("<f", _first(numbers, n, bytes(4)))[0] for n in (1, 2))
    shape, dtype = (base[1][0], base[3][0], base[5][0]), f"u{base[12][0]}"
    order = _ORDERS.get(_first(base, 7), "NHWC")
    return hefs.Layer(layer[1][0].decode(), shape, dtype, scale, zero_point, order)

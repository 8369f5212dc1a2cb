"""The envelope of a HEF: a header with sizes and a checksum, a protobuf, then the weights."""

import hashlib
import os
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol

import xxhash

from edgerun.errors import ModelError

MAX_HEF_BYTES = 1 << 31
MAX_PROTOBUF_BYTES = 1 << 29  # held in memory; a HEF of header version 0 has its weights there
_MAGIC = b"\x01HEF"
_CHUNK_BYTES = 1 << 20
_PAGE_BYTES = 4096
_PROTOBUF_HASH = slice(40, 48)  # in a header of version 3
_UNUSED_FIELD = b"\xfa\x7f"  # the tag of field 2047, of bytes
_FETCH_AGAIN = "Download or copy it again."
_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the file itself",
    b"<": "a web page or a server's error message. Download the raw file, and check its address",
    b"PK\x03\x04": "a zip archive. Unpack it and pass the .hef inside",
}


class _Digest(Protocol):
    def update(self, data: bytes | memoryview, /) -> None: ...
    def digest(self) -> bytes: ...


class _Crc32:
    value = 0

    def update(self, data: bytes | memoryview, /) -> None:
        self.value = zlib.crc32(data, self.value)

    def digest(self) -> bytes:
        return self.value.to_bytes(4, "big")


# By version: the protobuf's size, the checksum and the sizes of whatever follows the protobuf.
_HEADERS: dict[int, tuple[struct.Struct, Callable[[], _Digest]]] = {
    0: (struct.Struct(">8x I 4x 16s"), partial(hashlib.md5, usedforsecurity=False)),
    1: (struct.Struct(">8x I 4s Q 4x"), _Crc32),
    2: (struct.Struct(">8x I 8s Q 16x"), xxhash.xxh3_64),
    3: (struct.Struct(">8x I 8s Q 4x Q 16x"), xxhash.xxh3_64),
}


@dataclass(frozen=True)
class Header:
    version: int
    size: int
    protobuf_size: int
    file_size: int
    checksum: bytes  # of everything after the header


def verify_hef(path: Path) -> None:
    """Raise a ModelError unless the file is a whole HEF that matches its own checksum."""
    read_container(path)


def read_container(path: Path) -> tuple[Header, bytes]:
    """The header and the protobuf, verified in one pass that does not keep the weights."""
    try:
        with path.open("rb") as file:
            header = _read_header(path, file)
            _check_sizes(path, header, os.fstat(file.fileno()).st_size)
            digest = _HEADERS[header.version][1]()
            file.seek(header.size)
            digest.update(protobuf := file.read(header.protobuf_size))
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    if digest.digest() != header.checksum:
        raise ModelError(
            f"{path} is damaged: its header gives the checksum {header.checksum.hex()}, but its "
            f"contents give {digest.digest().hex()}. {_FETCH_AGAIN}"
        )
    return header, protobuf


def with_protobuf(path: Path, edit: Callable[[bytes], bytes]) -> bytes:
    """The whole file with an edited protobuf, and the size and checksums that go with it."""
    header, original = read_container(path)
    try:
        content = memoryview(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    start, protobuf = bytearray(content[: header.size]), edit(original)
    weights = content[header.size + header.protobuf_size :]
    if header.version == 3:  # its weights are aligned in the file, and its protobuf has a hash
        protobuf += _filler(len(original) - len(protobuf))
        start[_PROTOBUF_HASH] = xxhash.xxh3_64_digest(protobuf)
    digest = _HEADERS[header.version][1]()
    digest.update(protobuf)
    digest.update(weights)
    start[8:12] = len(protobuf).to_bytes(4, "big")
    at = 16 if header.version == 0 else 12
    start[at : at + len(header.checksum)] = digest.digest()
    return b"".join((start, protobuf, weights))


def _filler(size: int) -> bytes:
    """A protobuf field that no reader knows, of `size` bytes give or take whole pages."""
    length = (size - 4) % _PAGE_BYTES
    return _UNUSED_FIELD + bytes((length & 0x7F | 0x80, length >> 7)) + bytes(length)


def _read_header(path: Path, file: BinaryIO) -> Header:
    start = file.read(256)
    if not start:
        raise ModelError(f"{path} is empty. {_FETCH_AGAIN}")
    if not _MAGIC.startswith(start[:4]):
        raise ModelError(f"{path} is not a HEF: {_describe_impostor(start)}.")
    version = int.from_bytes(start[4:8], "big")
    if version not in _HEADERS:
        raise ModelError(
            f"{path} has HEF header version {version}; expected 0 to {max(_HEADERS)}. "
            "Upgrade edgerun, or use a file from an earlier compiler."
        )
    layout = _HEADERS[version][0]
    if len(start) < layout.size:
        raise ModelError(f"{path} is cut off in its header, at {len(start)} bytes. {_FETCH_AGAIN}")
    protobuf_size, checksum, *rest = layout.unpack_from(start)
    file_size = layout.size + protobuf_size + sum(rest)
    return Header(version, layout.size, protobuf_size, file_size, checksum)


def _describe_impostor(start: bytes) -> str:
    for prefix, description in _IMPOSTORS.items():
        if start.lstrip().startswith(prefix):
            return f"it is {description}"
    return f"it starts with {start[:4]!r}; expected {_MAGIC!r}. Pass what Hailo's compiler wrote"


def _check_sizes(path: Path, header: Header, size: int) -> None:
    if size != header.file_size:
        fault = "is cut off" if size < header.file_size else "is too long"
        raise ModelError(
            f"{path} {fault}: it has {size:,} bytes, but its header says {header.file_size:,}. "
            f"{_FETCH_AGAIN}"
        )
    if size > MAX_HEF_BYTES:
        raise ModelError(f"{path} has {size:,} bytes; the limit is {MAX_HEF_BYTES:,}.")
    if header.protobuf_size > MAX_PROTOBUF_BYTES:
        raise ModelError(
            f"{path} has {header.protobuf_size:,} bytes of metadata; the limit is "
            f"{MAX_PROTOBUF_BYTES:,}."
        )

"""Unpacking a .zip or .axm, within the limits and within its folder."""

import json
import lzma
import zipfile
import zlib
from pathlib import Path, PureWindowsPath
from typing import Any

from edgerun.core.limits import MAX_ARCHIVE_BYTES, MAX_ARCHIVE_MEMBERS
from edgerun.core.validation import read_json
from edgerun.errors import ModelError
from edgerun.vendors.axelera.manifest import MANIFEST_FILE

_ENCRYPTED = 0x1
_MAX_MANIFEST_BYTES = 16 << 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)


def unpack(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            _check(path, members)
            for member in members:
                member.filename = member.filename.replace("\\", "/")  # as PowerShell writes them
                archive.extract(member, folder)
    except _DAMAGE as error:
        raise ModelError(
            f"{path} is cut off, damaged or not a zip archive ({error}). Copy it again."
        ) from error
    except (OSError, RuntimeError) as error:  # a full disk, or a compression that Python lacks
        raise ModelError(
            f"Cannot unpack {path}: {error}. Unpack it yourself and pass the folder."
        ) from error


def holds_build(path: Path, manifest: Path) -> bool | None:
    """Whether an .axm has the same weights and numbers as the loose build of `manifest`.

    None if they cannot be compared.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            _check(path, archive.infolist())
            with archive.open(MANIFEST_FILE) as file:
                packed = json.loads(file.read(_MAX_MANIFEST_BYTES))
            weights = [m for m in archive.infolist() if m.filename.endswith(".bin")]
        return _numbers(packed) == _numbers(read_json(manifest)) and all(
            zlib.crc32((manifest.parent / member.filename).read_bytes()) == member.CRC
            for member in weights
        )
    except (*_DAMAGE, OSError, RuntimeError, KeyError, AttributeError, ModelError):
        return None  # reading it as a model says what is wrong


def _numbers(manifest: dict[str, Any]) -> dict[str, Any]:
    """Shapes, scales and padding. Packing may rewrite the paths."""
    return {key: value for key, value in manifest.items() if isinstance(value, list)}


def _check(path: Path, members: list[zipfile.ZipInfo]) -> None:
    # zipfile never writes more than a member's declared size, so the sum is a true bound.
    size = sum(member.file_size for member in members)
    if len(members) > MAX_ARCHIVE_MEMBERS or size > MAX_ARCHIVE_BYTES:
        raise ModelError(
            f"{path} unpacks to {size:,} bytes in {len(members):,} files; the limit is "
            f"{MAX_ARCHIVE_BYTES:,} bytes in {MAX_ARCHIVE_MEMBERS:,} files. Pack one build alone."
        )
    for member in members:
        name = PureWindowsPath(member.filename)  # knows both separators, and drives
        if name.anchor or ".." in name.parts or not member.filename:
            raise ModelError(
                f"{path} holds {member.filename!r}, which would lie outside the unpacked folder. "
                "Pack the build again with relative paths."
            )
        if member.flag_bits & _ENCRYPTED:
            raise ModelError(f"{path} is encrypted. Unpack it yourself and pass the folder.")

"""Whether a video file has all the bytes that its container announces.

FFmpeg ends a cut-off file as it ends a whole one, and a header's count of frames is no guide: it
is too high in a trimmed or variable-rate file, and absent from a fragmented one.
"""

import struct
from pathlib import Path
from typing import BinaryIO

_MP4_STARTS = (b"ftyp", b"styp", b"moov", b"mdat", b"free", b"wide")
_MP4_CONTENT = (b"moov", b"moof", b"mdat")
_MATROSKA = b"\x1a\x45\xdf\xa3"
_MOST_PARTS = 1_000_000


def is_cut_off(path: Path) -> bool:
    """For MP4, QuickTime, AVI, Matroska and WebM. Other formats do not announce their length."""
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        start, size = file.read(8), path.stat().st_size
        if start[4:] in _MP4_STARTS:
            return _mp4_end(file) > size
        if start[:4] == b"RIFF":
            return _avi_end(file) > size
        return start[:4] == _MATROSKA and _is_matroska_cut(file, size)


def _mp4_end(file: BinaryIO) -> int:
    """Of the last box that matters. Phones and recorders append data of their own."""
    position = end = 0
    for _ in range(_MOST_PARTS):
        file.seek(position)
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        length = long_length if length == 1 else length
        if not 8 <= length < 1 << 40:
            break
        position += length
        end = position if kind in _MP4_CONTENT else end
    return end


def _avi_end(file: BinaryIO) -> int:
    end = 0
    for _ in range(_MOST_PARTS):
        file.seek(end + end % 2)
        kind, length = struct.unpack("<4sI", file.read(8).ljust(8, b"\0"))
        if kind != b"RIFF" or length == 0xFFFFFFFF:  # as written to a pipe
            break
        end += end % 2 + 8 + length
    return end


def _is_matroska_cut(file: BinaryIO, size: int) -> bool:
    """A header comes first, and then a segment that holds all other elements."""
    header = _matroska_content(file, 0)
    if not (segment := header and _matroska_content(file, header[1])):
        return False
    position, end = segment
    if end > size:
        return True
    # An unfinished download may have its full size, with zeros where elements should start.
    if not _is_zero(file, end - 1):
        return False
    for _ in range(_MOST_PARTS):
        if position >= end or not (element := _matroska_content(file, position)):
            break
        position = element[1]
    return position < end and _is_zero(file, position)


def _matroska_content(file: BinaryIO, position: int) -> tuple[int, int] | None:
    """Its start and end. An element's name and its length each show their width in a first byte."""
    file.seek(position)
    head = file.read(17).ljust(17, b"\0")
    name_width = 9 - head[0].bit_length()
    width = min(9 - head[name_width].bit_length(), 8)
    unknown = (1 << 7 * width) - 1  # as in a live recording
    length = int.from_bytes(head[name_width : name_width + width], "big") & unknown
    if name_width > 4 or length == unknown or length >= 1 << 40:
        return None
    start = position + name_width + width
    return start, start + length


def _is_zero(file: BinaryIO, position: int) -> bool:
    file.seek(position)
    return file.read(1) == b"\0"

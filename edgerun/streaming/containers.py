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
_ZEROS = 1024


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
        return start[:4] == _MATROSKA and _matroska_end(file) > size


def ends_in_zeros(path: Path) -> bool:
    """A downloader may make a file of the full size first, and fill it as the bytes come."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _ZEROS, 0))
        return not any(file.read())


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


def _matroska_end(file: BinaryIO) -> int:
    """The header and the segment each have four bytes of name, and then a length."""
    end = 0
    for _ in range(2):
        file.seek(end + 4)
        field = file.read(8).ljust(8, b"\0")
        width = min(9 - field[0].bit_length(), 8)
        unknown = (1 << 7 * width) - 1  # as in a live recording
        length = int.from_bytes(field[:width], "big") & unknown
        if length == unknown or length >= 1 << 40:
            return 0
        end += 4 + width + length
    return end

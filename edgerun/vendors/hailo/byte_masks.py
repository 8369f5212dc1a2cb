"""HailoRT's NMS output with masks, whose layout depends on the release.

The rest of edgerun knows one layout, that of 4.21 to 5.1: a uint16 count, then for each detection
a record of 38 bytes and its mask.
"""

from typing import Any

from edgerun.core.arrays import Array
from edgerun.core.spec import NmsSpec
from edgerun.errors import DeviceError

FIRST_RELEASE = (4, 21)  # 4.18 sizes the buffer otherwise, 4.19 refuses it, 4.20 misreports it
FIRST_WITH_OFFSETS = (5, 2)
MASK_AREAS = 8  # HailoRT's own 2 is too few for a crowd, and each one is copied for every frame
MORE_ROOM = 'Raise the model\'s `conf`, or `mask_areas` in device_options, or pass tail="kernel".'
COUNT_BYTES, RECORD_BYTES = 2, 38
_OFFSET_BYTES = 8
_MASK_SIZE = slice(22, 30)  # in a record


def make_room(stream: Any, nms: NmsSpec, buffer_bytes: int) -> None:
    """Give the masks all of our buffer that this release's records leave."""
    room = buffer_bytes - COUNT_BYTES - RECORD_BYTES * nms.classes * nms.max_per_class
    stream.set_nms_max_accumulated_mask_size(room)
    if excess := stream.shape[0] - buffer_bytes:
        stream.set_nms_max_accumulated_mask_size(max(room - excess, 1))


def drop_offsets(data: Array) -> None:
    """Close, in place, the gap that the mask's offset makes after each record from 5.2 on."""
    view = data.data
    source = target = COUNT_BYTES
    for _ in range(int.from_bytes(view[:COUNT_BYTES], "little")):
        record = bytes(view[source : source + RECORD_BYTES])
        start = source + RECORD_BYTES + _OFFSET_BYTES
        source = start + int.from_bytes(record[_MASK_SIZE], "little")
        if source > len(view):
            raise DeviceError(
                "HailoRT returned masks that overrun their buffer. Run `edgerun doctor`."
            )
        view[target : target + RECORD_BYTES] = record
        target += RECORD_BYTES
        view[target : target + source - start] = view[start:source]
        target += source - start

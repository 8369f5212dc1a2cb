"""HailoRT's NMS buffers. A box is five float32: y_min, x_min, y_max, x_max and score.

Counts and sizes come from the buffer, so each is checked. Both kernels return the number of
candidates, or -1 for a buffer that contradicts itself. `units` has, for x and y, the input pixels
that a centre of 1 and a size of 1 stand for.
"""

import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.decode.kernels.anchors import set_corners
from edgerun.decode.kernels.codes import HALF
from edgerun.jit import brief_kernel, inline

_Record = tuple[np.float32, np.float32, np.float32, np.float32, np.float32]
BOX_AND_CLASS_BYTES = 22
MASK_HEADER_BYTES = 16  # its size, and a pointer to ignore


@brief_kernel
def by_class(
    values: Floats, most: int, units: Floats, conf: float, wanted: Array, found: Array
) -> int:
    """For each class a count, then that many boxes. The next class follows at once."""
    at = count = 0
    for class_id in range(wanted.size):
        if at >= values.size or not 0 <= values[at] <= min(most, (values.size - at - 1) // 5):
            return -1
        end = at + 1 + 5 * int(values[at])
        for box in range(at + 1, end, 5):
            record = values[box], values[box + 1], values[box + 2], values[box + 3], values[box + 4]
            count = _add(record, class_id, box, units, conf, wanted, found, count)
        at = end
    return count


@brief_kernel
def by_score(
    data: Array, has_masks: bool, units: Floats, conf: float, wanted: Array, found: Array
) -> int:
    """A count, then packed records, each followed by its mask if there are masks."""
    at, count = 2, 0
    for _ in range(_integer(data, 0, 2)):
        end = at + BOX_AND_CLASS_BYTES + has_masks * MASK_HEADER_BYTES
        if end > data.size:
            return -1
        class_id = _integer(data, at + 20, 2)
        mask_bytes = _integer(data, at + BOX_AND_CLASS_BYTES, 8) if has_masks else 0
        if class_id >= wanted.size or not 0 <= mask_bytes <= data.size - end:
            return -1
        record = (
            _float(data, at),
            _float(data, at + 4),
            _float(data, at + 8),
            _float(data, at + 12),
            _float(data, at + 16),
        )
        count = _add(record, class_id, at, units, conf, wanted, found, count)
        at = end + mask_bytes
    return count


@brief_kernel
def fraction_boxes(rows: Floats, units: Floats, found: Array) -> None:
    """For a tensor whose rows start with HailoRT's four coordinates."""
    for index in range(found.size):
        row = rows[found[index]["row"]]
        _set_box(found, index, (row[0], row[1], row[2], row[3], row[4]), units)


@inline
def _add(
    record: _Record,
    class_id: int,
    row: int,
    units: Floats,
    conf: float,
    wanted: Array,
    found: Array,
    count: int,
) -> int:
    top, left, bottom, right, _ = record
    if count < 0 or not (0 <= bottom - top < np.inf and 0 <= right - left < np.inf):
        return -1
    if not (record[4] > np.float32(conf) and wanted[class_id]):
        return count
    if count < found.size:
        _set_box(found, count, record, units)
        found[count]["score"], found[count]["class_id"] = record[4], class_id
        found[count]["row"] = row
    return count + 1


@inline
def _set_box(found: Array, index: int, record: _Record, units: Floats) -> None:
    top, left, bottom, right, _ = record
    x, y = (left + right) * HALF * units[0], (top + bottom) * HALF * units[1]
    set_corners(found, index, (x, y, (right - left) * units[2], (bottom - top) * units[3]))


@inline
def _integer(data: Array, at: int, size: int) -> int:
    value = 0
    for byte in range(size):
        value |= int(data[at + byte]) << 8 * byte
    return value


@inline
def _float(data: Array, at: int) -> np.float32:
    value: np.float32 = np.uint32(_integer(data, at, 4)).view(np.float32)
    return value

"""When a frame was taken, for a tracker and for whatever counts its tracks."""

import math
import time
from typing import Any

import numpy as np

from edgerun.errors import InputError
from edgerun.results.result import Result

LOST_AFTER = 1.5  # seconds
PICTURES_A_SECOND = 30  # for frames that have no times of their own
RATE_TOO_LOW = (
    "The frame rate is too low to tell which way the objects move, so ids and counts may be "
    "wrong. Use more frames a second, until each moves less than a third of the way to the next."
)


def seconds_of(result: Result, given: float | None) -> float:
    """The caller's time, or else the best that the result tells, or else now."""
    if given is not None:
        if not (isinstance(given, int | float | np.number) and math.isfinite(given)):
            raise InputError(f"seconds= is the frame's time as a number, not {given!r}.")
        return float(given)
    if result._tracked is not None:
        return result._tracked.seconds
    if result.position is not None:
        return result.position
    if result.path is not None and result.index is not None:
        return result.index / PICTURES_A_SECOND
    if result._read_at is not None:
        return result._read_at
    return time.monotonic() if result.timestamp is None else result.timestamp


def check_source(owner: object, followed: Any, result: Result) -> Any:
    """The source that `owner` follows from now on. Two sources' ids and times do not mix."""
    if result.source is None:
        return followed
    if followed is not None and result.source != followed:
        raise InputError(
            f"This {type(owner).__name__} follows the source {followed!r}, but the result is from "
            f"{result.source!r}. Make one for each source."
        )
    return result.source

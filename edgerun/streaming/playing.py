"""Plays a file as a camera would show it: at its own pace, and perhaps again and again."""

from collections.abc import Callable, Iterator
from time import monotonic

from edgerun.runtime.flag import Flag
from edgerun.streaming.capture import Capture

_PICTURE_SECONDS = 1.0  # for a frame with no position, such as each picture of a folder
_LONGEST_PAUSE = 2.0


def play(
    read: Callable[[], Iterator[Capture]], is_file: Callable[[], bool], loop: bool, stop: Flag
) -> Iterator[Capture]:
    """No frame is dropped, so a slow model gives slow motion. A camera's frames pass at once.

    An address shows that it is a file only with its first frame, so `is_file` is asked each time.
    """
    due = 0.0  # when the latest frame was to be shown
    pause = 0.0  # until the next, unless the positions of the two tell better
    while not stop.is_set:
        before = None
        for capture in read():
            if capture.origin and is_file():
                position = capture.origin.position
                if before is not None and position is not None:
                    pause = min(max(position - before, 0), _LONGEST_PAUSE)
                due = max(due + pause, monotonic())
                stop.wait(max(due - monotonic(), 0))
                pause = pause if before is not None else _PICTURE_SECONDS
                before = position
            if capture.ending != "ended":
                yield capture
            elif not (loop and is_file()) or capture.error:
                yield capture
                return
            else:
                if capture.origin:
                    capture.ending = None
                    yield capture
                else:  # it may have had no frame at all, and must not be read at full speed
                    stop.wait(pause or _PICTURE_SECONDS)
                yield Capture(capture.source, ending="down")  # no track goes on into the next pass

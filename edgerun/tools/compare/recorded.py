"""A recording in place of a board."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from edgerun.core.arrays import Array
from edgerun.core.cutouts import Cutout
from edgerun.core.geometry import region_rect
from edgerun.core.options import Options
from edgerun.images import load_bgr, load_image
from edgerun.preprocess.cutting import cut
from edgerun.runtime.recording.reader import load_frame
from edgerun.runtime.recording.replay import Replay
from edgerun.runtime.regions import region_preprocessing


class Sample(NamedTuple):
    """A picture to compare on, and the device's answer if that is known already."""

    path: Path
    bgr: Array
    buffers: list[Array] | None = None


def has_only_regions(replay: Replay) -> bool:
    return all(part is not None for _, part in replay.answers.pictures())


def recorded_samples(replay: Replay, options: Options) -> Iterator[Sample]:
    """Each picture or region, as the device saw it.

    One comparison has one `fit`. Where regions have another than whole pictures, those come first.
    """
    answers, plan, of_regions = replay.answers, replay.plan, region_preprocessing(replay.plan)
    takes_regions = of_regions == plan.preprocessing or has_only_regions(replay)
    for place, part in answers.pictures():
        if part is not None and not takes_regions:
            continue
        bgr = load_frame(place.path).bgr()
        preprocessing = plan.preprocessing if part is None else of_regions
        buffers = answers.for_picture(bgr, part, options, preprocessing, place)
        if isinstance(part, Cutout):
            bgr = cut(load_image(bgr), part).pixels
        elif part is not None:
            rect = region_rect(part, (bgr.shape[0], bgr.shape[1]))
            bgr = load_bgr(bgr[rect.rows, rect.columns])
        path = place.path if part is None else Path(f"{place.path}#{place.number}")
        yield Sample(path, bgr, buffers)

"""Which pixels a model sees when it is given regions."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Literal, TypeAlias

from edgerun.core.config import CONFIG_FILE
from edgerun.core.cutouts import TEMPLATE_SIDE, Cutout, face_cutout, rotated_cutout
from edgerun.core.geometry import Region, region_rect
from edgerun.errors import InputError
from edgerun.loading import ModelPlan
from edgerun.preprocess.config import PreprocessConfig
from edgerun.results.result import Result

Align = Literal["face"]
Part: TypeAlias = tuple[int, int, int, int] | Cutout  # a checked region: x1 y1 x2 y2, or a cutout
_MAX_MARGIN = 2


def region_preprocessing(plan: ModelPlan) -> PreprocessConfig | None:
    """A region is a crop already, so a second one at its centre would cut off a person's head."""
    usual = plan.preprocessing
    if usual is None or usual.fit != "crop":
        return usual
    # `pack` and `split` write the network's usual fit into their edgerun.toml, so ignore that.
    is_generated = plan.spec.split is not None or plan.spec.format == "packed"
    own_files = f".{CONFIG_FILE}" if is_generated else CONFIG_FILE
    for origin in (plan.settings.origins.get(name, "") for name in ("fit", "crop")):
        if origin == "config=" or origin.endswith(own_files):
            return usual
    return replace(usual, fit="stretch", crop=1.0)


def lay_regions(
    regions: Iterable[Region] | Result,
    image_size: tuple[int, int],
    input_size: tuple[int, int],
    *,
    margin: float,
    align: Align | None,
    task: str,
) -> list[Part]:
    """The arguments of `predict_regions`, checked. A bad region raises before any has run."""
    check_margin(margin)
    if not isinstance(align, str | None) or align not in (None, "face"):
        raise InputError(f'align= is "face" or None, not {align!r}.')
    if isinstance(regions, Result) and regions.image_size != image_size:
        raise InputError(
            f"The regions were found in an image of height and width {regions.image_size}, not "
            f"{image_size}. Give the image that was predicted."
        )
    margin = float(margin)
    if align or (_embeds_faces(task, input_size) and _has_five_keypoints(regions)):
        return list(_faces(regions, input_size, margin))
    if isinstance(regions, Result):
        if hasattr(regions, "rotated_boxes"):
            is_text = task == "text" or regions.task == "text_boxes"
            return [rotated_cutout(box, margin, is_text=is_text) for box in regions.rotated_boxes]
        if not hasattr(regions, "boxes"):
            raise InputError(f"A result of task {regions.task!r} has no boxes to use as regions.")
        regions = regions.boxes
    if not isinstance(regions, Iterable):
        raise InputError(f"Expected regions of x1, y1, x2, y2 in a list, got {regions!r}.")
    return [_widened(region, margin, image_size) for region in regions]


def check_margin(margin: float) -> None:
    if not (isinstance(margin, Real) and 0 <= margin <= _MAX_MARGIN):
        raise InputError(
            f"margin is the share of a region's size to add on each side, from 0 to {_MAX_MARGIN}, "
            f"such as 0.1; not {margin!r}."
        )


def _embeds_faces(task: str, input_size: tuple[int, int]) -> bool:
    """An encoder of the template's height is like ArcFace, which knows only aligned faces."""
    return task == "embed" and input_size[0] == TEMPLATE_SIDE


def _has_five_keypoints(regions: object) -> bool:
    keypoints = getattr(regions, "keypoints", None)
    return keypoints is not None and keypoints.shape[1:2] == (5,)


def _faces(regions: object, input_size: tuple[int, int], margin: float) -> list[Cutout]:
    keypoints = getattr(regions, "keypoints", None)
    if keypoints is None or (len(keypoints) and keypoints.shape[1] != 5):
        raise InputError(
            'align="face" needs the result of a face detector with five keypoints: the eyes, the '
            f"nose and the mouth's corners. These regions have "
            f"{'none' if keypoints is None else keypoints.shape[1]}."
        )
    return [face_cutout(face[:, :2], input_size, margin) for face in keypoints]


def _widened(region: Region, margin: float, image_size: tuple[int, int]) -> Part:
    rect = region_rect(region, image_size, least=1)
    if margin:
        x1, y1, x2, y2 = map(float, region)
        across, down = margin * (x2 - x1), margin * (y2 - y1)
        rect = region_rect((x1 - across, y1 - down, x2 + across, y2 + down), image_size, least=1)
    return rect.corners

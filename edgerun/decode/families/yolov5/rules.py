"""How each network of this family turns its values into a box, and its published anchors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgerun.core.config import Config, Settings
from edgerun.core.labels import COCO
from edgerun.decode.conventions import CONVENTIONS

FACE_POINTS = (5, 2)
_YOLOV3_ANCHORS = (
    (10, 13, 16, 30, 33, 23),
    (30, 61, 62, 45, 59, 119),
    (116, 90, 156, 198, 373, 326),
)
_TINY_ANCHORS = ((23, 27, 37, 58, 81, 82), (81, 82, 135, 169, 344, 319))


@dataclass(frozen=True)
class Rule:
    head: str
    name: str
    anchors: Mapping[tuple[int, ...], Sequence[Sequence[float]]]  # for each run of strides
    is_squared: bool = True  # a size is (2 * sigmoid)^2 anchors, and not exp
    points: int = 0  # the values that lie between objectness and the classes
    preprocessing: Config = CONVENTIONS["yolo"]

    def reach(self, strides: Sequence[int], stride: int) -> float:
        """Over how many cells a centre can range: Darknet's `scale_x_y`."""
        if self.head != "yolov4":
            return 2.0 if self.is_squared else 1.0
        return {8: 1.2, 16: 1.1}.get(stride, 1.05) if len(strides) > 2 else 1.05

    def assume_anchors(
        self,
        anchors: Sequence[Sequence[float]],
        classes: int,
        is_squashed: bool,
        settings: Settings,
    ) -> None:
        """Raw heads do not record theirs, and training on other classes usually changes them."""
        is_this_family = is_squashed or settings.config.head == self.head
        if not (self.points or (classes == len(COCO) and is_this_family)):
            reason = "Raw heads do not record their anchors, which training may have changed"
            settings.require(reason, {"anchors": anchors})
        text = f"{self.name}'s defaults; set `anchors` for YOLOv7, or if training changed them"
        settings.assume("anchors", text, warn=not self.points)


YOLOV5 = Rule(
    "yolov5",
    "YOLOv5",
    {
        (8, 16, 32): _YOLOV3_ANCHORS,
        (8, 16, 32, 64): (
            (19, 27, 44, 40, 38, 94),
            (96, 68, 86, 152, 180, 137),
            (140, 301, 303, 264, 238, 542),
            (436, 615, 739, 380, 925, 792),
        ),
    },
)
YOLOV3 = Rule(
    "yolov3",
    "YOLOv3",
    {(8, 16, 32): _YOLOV3_ANCHORS, (16, 32): _TINY_ANCHORS},
    is_squared=False,
)
YOLOV4 = Rule(
    "yolov4",
    "YOLOv4",
    {
        (8, 16, 32): (
            (12, 16, 19, 36, 40, 28),
            (36, 75, 76, 55, 72, 146),
            (142, 110, 192, 243, 459, 401),
        ),
        (16, 32): _TINY_ANCHORS,
    },
    is_squared=False,
    preprocessing=CONVENTIONS["yolov4"],
)
YOLOV5_FACE = Rule(
    "yolov5_face",
    "YOLOv5-face",
    {
        (8, 16, 32): (
            (4, 5, 8, 10, 13, 16),
            (23, 29, 43, 55, 73, 105),
            (146, 217, 231, 300, 335, 433),
        )
    },
    points=FACE_POINTS[0] * FACE_POINTS[1],
    preprocessing=CONVENTIONS["yolov5_face"],
)
RULES = {rule.head: rule for rule in (YOLOV5, YOLOV4, YOLOV3, YOLOV5_FACE)}

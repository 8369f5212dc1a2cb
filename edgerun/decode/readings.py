"""Every way to read a set of raw outputs as an anchor-free head, and the choice among them.

Tensors are told apart by shape and quantization range, never by name or position.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgerun.core.config import Config, Role, Settings, Task
from edgerun.core.spec import TensorSpec
from edgerun.decode.anchor_free import Level, SideDistanceHead, YoloxHead
from edgerun.decode.candidates import Head
from edgerun.decode.feature_map import FeatureMap
from edgerun.decode.grids import group_by_stride, sigmoid_is_applied
from edgerun.decode.host_graph import HostGraph
from edgerun.errors import ModelError

_BINS = 16
_TOP_K = 300
_MAX_READINGS = 2000  # three branches of one width on four grids make 1,296
_TASK_OF_BRANCH: dict[Role | None, Task] = {
    None: "detect",
    "objectness": "detect",
    "masks": "segment",
    "keypoints": "pose",
    "angle": "obb",
}


@dataclass(frozen=True)
class HeadLayout:
    """For each stride, the index of its boxes, its scores and its third branch, if there is one."""

    levels: Mapping[int, tuple[int, ...]]
    branch: Role | None
    classes: int
    box_channels: int
    prototypes: int | None = None
    keypoints: tuple[int, int] | None = None
    first_score: int = 0  # above 0 where one tensor holds everything

    @property
    def task(self) -> Task:
        return _TASK_OF_BRANCH[self.branch]

    @property
    def is_yolox(self) -> bool:
        return self.branch == "objectness"

    @property
    def roles(self) -> tuple[Role | None, ...]:
        names = ("boxes", "scores", self.branch) if not self.first_score else ("boxes",)
        roles = {
            i: name for level in self.levels.values() for i, name in zip(level, names, strict=False)
        }
        if self.prototypes is not None:
            roles[self.prototypes] = "prototypes"
        return tuple(roles[index] for index in sorted(roles))  # type: ignore[misc]

    def head(
        self,
        tensors: Sequence[TensorSpec],
        needs_sigmoid: Callable[[TensorSpec], bool],
        top_k: int | None,
        angle_in_radians: bool,
    ) -> Head:
        levels = []
        for stride, (boxes, scores, *others) in sorted(self.levels.items()):
            extra = None
            for index in others:
                is_angle = self.branch == "angle" and not angle_in_radians
                squash = needs_sigmoid(tensors[index]) if self.is_yolox else False
                squash |= is_angle and not tensors[index].holds_probabilities
                extra = FeatureMap(index, tensors[index], sigmoid=squash)
            scored = FeatureMap(scores, tensors[scores], sigmoid=needs_sigmoid(tensors[scores]))
            levels.append(
                Level(stride, FeatureMap(boxes, tensors[boxes]), scored, self.first_score, extra)
            )
        if self.is_yolox:
            return YoloxHead(levels)
        at = self.prototypes
        return SideDistanceHead(
            levels,
            self.task,
            top_k=top_k,
            prototypes=None if at is None else FeatureMap(at, tensors[at]),
            keypoints=self.keypoints,
            angle_in_radians=angle_in_radians,
        )

    def __str__(self) -> str:
        points = " of {} keypoints with {} values".format(*self.keypoints) if self.keypoints else ""
        family = "yolox" if self.is_yolox else "yolo26" if self.box_channels == 4 else "yolov8"
        return (
            f"{family} {self.task}{points} with {self.classes} classes, roles = {list(self.roles)}"
        )


def guesses_for_graph(tail: HostGraph, input_size: tuple[int, int]) -> Iterator[Head]:
    """The heads whose output has the shape of the graph's. The graph decides among them."""
    shape = tail.ports[0].shape
    for reading in _readings(tail.tensors, input_size):
        sizes = [tail.tensors[level[0]].grid or (0, 0) for level in reading.levels.values()]
        rows = sum(size[0] * size[1] for size in sizes)
        extra = sum(_channels(tail.tensors[i]) for i in next(iter(reading.levels.values()))[2:])
        top_k = None
        if reading.is_yolox:
            if shape != (1, rows, 5 + reading.classes):
                continue
        elif shape != (1, 4 + reading.classes + extra, rows):
            if len(shape) != 3 or shape[2] != 6 + extra or not 0 < (shape[1] or 0) <= rows:
                continue
            top_k = shape[1]
        for sigmoid, radians in itertools.product((True, False), {False, reading.task == "obb"}):
            yield reading.head(tail.tensors, lambda _, s=sigmoid: s, top_k, radians)  # type: ignore[misc]


def read_from_shapes(
    tensors: Sequence[TensorSpec], input_size: tuple[int, int], settings: Settings
) -> Head | None:
    """For raw heads with no graph behind them. Refuses if more than one reading fits."""
    config = settings.config
    fitting = [r for r in _readings(tensors, input_size) if _fits(r, tensors, config)]
    if config.labels:
        fitting = [r for r in fitting if len(config.labels) - r.classes in (0, 1)] or fitting
    if not fitting:
        return None
    reading, *rivals = fitting
    # With one class, YOLOX's two scores are only ever multiplied, so their order is no matter.
    if rivals and not all(r.is_yolox and r.classes == 1 for r in fitting):
        raise _ambiguous(reading, rivals[-1])
    is_yolo26 = reading.box_channels == 4 and not reading.is_yolox
    if is_yolo26 and reading.task == "obb" and config.angle is None:
        raise ModelError(
            'These raw heads do not show what their angle is. Set `angle` to "radians" for '
            'Ultralytics\' OBB26 head, or to "sigmoid" for its older OBB head.'
        )
    if is_yolo26 and config.head is None:
        settings.assumed["head"] = 'yolo26, which needs no NMS; set head = "yolov8" if yours does'
    nms_free = config.head in ("yolov10", "yolo26") or (is_yolo26 and config.head is None)
    return reading.head(
        tensors,
        lambda tensor: not sigmoid_is_applied(tensor, settings),
        _TOP_K if nms_free else None,
        config.angle == "radians",
    )


def _fits(reading: HeadLayout, tensors: Sequence[TensorSpec], config: Config) -> bool:
    if config.task not in (None, reading.task) or config.keypoints not in (None, reading.keypoints):
        return False
    if config.head == "yolov5" or (config.head and (config.head == "yolox") != reading.is_yolox):
        return False
    if config.roles:
        return config.roles == reading.roles
    if reading.box_channels not in (4, 4 * _BINS) or (
        reading.first_score and reading.is_yolox and not config.head
    ):
        return False
    # Face detectors also have a branch of four beside one of points, but without confidences.
    if (
        reading.box_channels == 4
        and reading.keypoints
        and reading.keypoints[1] == 2
        and not config.keypoints
    ):
        return False
    # Only scores pass through a sigmoid on the device, and an angle never does without them.
    squashed = {
        role for role, t in zip(reading.roles, tensors, strict=True) if t.holds_probabilities
    }
    allowed = {"scores", "objectness", "angle" if reading.box_channels > 4 else "scores"}
    return not squashed or ("scores" in squashed and squashed <= allowed)


def _ambiguous(first: HeadLayout, second: HeadLayout) -> ModelError:
    differences = {
        "task": first.task != second.task,
        "head": first.is_yolox != second.is_yolox,
        "keypoints": first.keypoints != second.keypoints and first.roles == second.roles,
        "roles": True,
    }
    setting = next(name for name, differs in differences.items() if differs)
    return ModelError(
        f"The raw outputs can be read as {first}, or as {second}. Set `{setting}` in config= or "
        'edgerun.toml to decide, or task = "tensors" to get them undecoded.'
    )


def _readings(tensors: Sequence[TensorSpec], input_size: tuple[int, int]) -> Iterator[HeadLayout]:
    groups, prototypes = group_by_stride(tensors, input_size)
    widths = {tuple(sorted(_channels(tensors[i]) for i in group)) for group in groups.values()}
    if len(groups) < 2 or len(widths) != 1 or len(width := widths.pop()) > 3:
        return
    if len(width) == 1:
        fused = {stride: (index, index) for stride, (index,) in groups.items()}
        if prototypes is None and width[0] > 4 * _BINS:
            yield HeadLayout(fused, None, width[0] - 4 * _BINS, 4 * _BINS, first_score=4 * _BINS)
        if prototypes is None and width[0] > 5:
            yield HeadLayout(fused, "objectness", width[0] - 5, 4, first_score=5)
        return
    mask_channels = None if prototypes is None else _channels(tensors[prototypes])
    for order in dict.fromkeys(itertools.permutations(width)):
        choices = [
            [
                p
                for p in itertools.permutations(group)
                if tuple(_channels(tensors[i]) for i in p) == order
            ]
            for group in groups.values()
        ]
        for branch, keypoints in _branches(order, mask_channels):
            for chosen in itertools.islice(itertools.product(*choices), _MAX_READINGS):
                levels = dict(zip(groups, chosen, strict=True))
                yield HeadLayout(levels, branch, order[1], order[0], prototypes, keypoints)


def _branches(
    channels: tuple[int, ...], mask_channels: int | None
) -> Iterator[tuple[Role | None, tuple[int, int] | None]]:
    """What the third tensor can be, given the channels of boxes, scores and that tensor."""
    boxes, _, third = (*channels, None)[:3]
    if not boxes or boxes % 4:
        return
    if mask_channels or not third:
        if third == mask_channels:
            yield "masks" if third else None, None
    elif third == 1:
        yield "angle", None
        if boxes == 4:
            yield "objectness", None
    else:
        for values in (3, 2):
            if third % values == 0:
                yield "keypoints", (third // values, values)


def _channels(tensor: TensorSpec) -> int:
    return tensor.grid[2] if tensor.grid else 0

"""What a prediction gives."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from edgerun.core import spellings
from edgerun.core.arrays import Array, Floats
from edgerun.core.geometry import Rect
from edgerun.core.labels import label_of
from edgerun.core.options import Color, class_ids_of
from edgerun.errors import DecoderError, InputError, NotInResult
from edgerun.images import ImageSource, load_bgr
from edgerun.results.handmade import as_column, check_arrays
from edgerun.results.row import ReadOnlyDict, ReadOnlyList, Row, to_json_value

# The columns that have a property. All others are in `data`.
_ROW_COLUMNS = (
    "boxes", "scores", "class_ids", "masks", "keypoints", "rotated_boxes", "texts", "track_ids",
)  # fmt: skip
_FRAME_COLUMNS = ("embedding", "image", "map")


class LazyOutputs:
    """Holds a frame's device buffers until its tensors are first asked for, then lets them go."""

    def __init__(self, compute: Callable[[Any], list[Array]], buffers: Sequence[Array]) -> None:
        self._state: list[Array] | Callable[[], list[Array]] = lambda: compute(buffers)

    def get(self) -> list[Array]:
        state = self._state
        if callable(state):
            state = self._state = state()
        return state


class Tracked(NamedTuple):
    """What a tracker tells the lines and zones that read its result."""

    tracker: int  # ids from different trackers have nothing to do with each other
    seconds: float
    lost_after: float  # a track unseen for longer than this has ended
    ended: tuple[int, ...] = ()  # the tracks that ended since the frame before
    standing: tuple[int, ...] = ()  # unseen for longer, but remembered since they stood still
    first_boxes: tuple[tuple[int, Any], ...] = ()  # by id, of the tracks confirmed just now
    is_ambiguous: bool = False  # frames are too far apart to tell which way objects move


class Result:
    """Parallel arrays, best first. No later frame changes a result, and it outlives its model.

    >>> people = result.only("person")
    >>> for row in people:
    ...     print(row.label, row.score, row.box)
    """

    # Set by `stream`:
    index: int | None = None  # among its source's frames, so a gap is a drop or a failure
    source: Any = None
    timestamp: float | None = None  # `time.time()` when the frame was read
    position: float | None = None  # seconds into its video, or since its camera's first frame
    path: Path | None = None  # the image file that it came from
    reused: bool = False  # the network did not run on this frame, so the rows are an earlier one's
    events: Sequence[Any] = ()  # each `Event` that the stream's `count` saw in this frame

    _read_at: float | None = None  # like `timestamp`, but on a clock that is never set
    _answers_box: tuple[float, ...] | None = None  # the row that a second model was asked about
    _make_frame: Callable[[], Array] | None = None
    _pixel_aspect = Fraction(1)  # a video's pixels may be shown wider or narrower than high
    _window: Rect | None = None  # the part of the image that the network saw
    _tracked: Tracked | None = None

    def __init__(
        self,
        task: str,
        image_size: tuple[int, int],
        fields: dict[str, Any],
        names: Sequence[str],
        timing: dict[str, float],
        outputs: LazyOutputs | None,
        color: Color = "bgr",
        *,
        frame_columns: Collection[str] = _FRAME_COLUMNS,
    ) -> None:
        """Each of `fields` has an entry for each row, unless `frame_columns` names it."""
        self.task = task
        self.image_size = image_size  # height, width
        self.timing = timing  # milliseconds by stage
        self._rows, self._whole = fields, {}
        if frame_columns:
            self._rows = {name: v for name, v in fields.items() if name not in frame_columns}
            self._whole = {name: v for name, v in fields.items() if name in frame_columns}
        self._names = names
        self._outputs = outputs
        self._color = color

    @classmethod
    def from_arrays(
        cls,
        image_size: tuple[int, int],
        *,
        scores: Any,
        class_ids: Any,
        boxes: Any = None,
        names: Sequence[str] | Mapping[int, str] | None = None,
        task: str | None = None,
        **columns: Any,
    ) -> Result:
        """A result made by hand, for an application's tests. The rows keep their order.

        `image_size` is height and width. `columns` may be `keypoints`, `rotated_boxes`, `texts`,
        `track_ids`, `masks` of (N, height, width) bool, and any others, which become `data`.
        `task` is for one that the columns do not show, such as "attributes".

        >>> Result.from_arrays((480, 640), scores=[0.9], class_ids=[0], boxes=[[8, 8, 90, 200]])
        """
        given = {"scores": scores, "class_ids": class_ids, "boxes": boxes, **columns}
        shown, size, rows, labels = check_arrays(image_size, given, names)
        return cls(task or shown, size, rows, labels, {}, None, frame_columns=())

    @cached_property
    def frame(self) -> Array | None:
        """A stream's image. A video's is converted to BGR on first use."""
        return self._make_frame() if self._make_frame else None

    @property
    def boxes(self) -> Floats:
        """(N, 4): x1, y1, x2, y2 in pixels of the image, clipped to it."""
        return self._field("boxes")

    @property
    def scores(self) -> Floats:
        return self._field("scores")

    @property
    def class_ids(self) -> Array:
        return self._field("class_ids")

    @property
    def labels(self) -> list[str]:
        return ReadOnlyList(label_of(i, self._names) for i in self.class_ids.tolist())

    @cached_property
    def masks(self) -> Array:
        """(N, height, width) bool. Made on first use; a row's `box_mask` is far smaller."""
        patches = self._field("masks")
        masks = np.zeros((len(patches), *self.image_size), bool)
        for patch, canvas in zip(patches, masks, strict=True):
            patch.paste(canvas)
        return masks

    @property
    def keypoints(self) -> Floats:
        """(N, K, 3): x, y and confidence, which is 1 if the model gives none."""
        return self._field("keypoints")

    @property
    def rotated_boxes(self) -> Floats:
        """(N, 5): centre x, y, width, height, and radians clockwise. `boxes` encloses them."""
        return self._field("rotated_boxes")

    @property
    def texts(self) -> list[str]:
        """What was read, a line for each row."""
        return ReadOnlyList(self._field("texts"))

    @property
    def track_ids(self) -> Array:
        """The same number for an object in each frame; -1 until its track is confirmed."""
        if "track_ids" not in self._rows:
            raise NotInResult("This result has no track_ids. Use stream(track=True) or a Tracker.")
        return self._field("track_ids")

    @property
    def ended_tracks(self) -> list[int]:
        """The ids that have just ended. No later result of this source has them."""
        _ = self.track_ids
        return list(self._tracked.ended) if self._tracked else []

    @property
    def embedding(self) -> Floats:
        """A vector of unit length."""
        return self._field("embedding")

    @property
    def image(self) -> Array:
        """The picture that an image-to-image model gives, in the call's colour order."""
        return self._field("image")

    @property
    def map(self) -> Array:
        """(height, width): depth, or a class id for each pixel."""
        return self._field("map")

    @property
    def data(self) -> dict[str, Any]:
        """Further columns by name, such as a decoder's own. Indexing keeps them with their rows."""
        of_frame = {name: v for name, v in self._whole.items() if name not in _FRAME_COLUMNS}
        return ReadOnlyDict(self._row_data() | of_frame)

    def with_data(self, **columns: Any) -> Result:
        """A copy with these columns in its `data`. Each has a value for every row.

        >>> wide = result.with_data(width=result.boxes[:, 2] - result.boxes[:, 0])
        """
        if taken := columns.keys() & {*_ROW_COLUMNS, *_FRAME_COLUMNS, "labels", *self._whole}:
            raise InputError(f"A result has its own {min(taken)}. Give the column another name.")
        other = self._copy()
        other._rows = self._rows | {n: as_column(n, v, len(self)) for n, v in columns.items()}
        return other

    @property
    def outputs(self) -> list[Array]:
        """The network's float outputs, computed on first use.

        A detector's raw heads are rebuilt into the tensors of its family's usual export.
        """
        if self._outputs is None:
            raise NotInResult(
                "This result has no raw outputs: it was made with keep_raw=False, from tiles, "
                "or was pickled."
            )
        return self._outputs.get()

    @property
    def raw(self) -> Array:
        """The first of `outputs`, such as (1, 25200, 85). Indexing the result leaves it whole."""
        return self.outputs[0]

    if not TYPE_CHECKING:  # so that type checkers still report a wrong name
        __getattr__ = spellings.hinting(spellings.OF_RESULT)

    def __len__(self) -> int:
        return len(self._rows.get("scores", ()))

    def __iter__(self) -> Iterator[Row]:
        return (self._row(index) for index in range(len(self.scores)))

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Row: ...
    @overload
    def __getitem__(self, index: slice | Array | list[int] | list[bool]) -> Result: ...
    def __getitem__(self, index: Any) -> Row | Result:
        chosen = np.arange(len(self))[_checked_index(index)]
        if chosen.ndim == 0:
            return self._row(int(chosen))
        part = self._copy()
        part.__dict__.pop("masks", None)
        part._rows = {name: values[chosen] for name, values in self._rows.items()}
        return part

    def only(self, *labels: str | int | Iterable[str | int]) -> Result:
        """The rows with these labels or class ids. One that the model lacks is an error.

        >>> vehicles = result.only("car", "bus")
        """
        lists = (x if isinstance(x, Iterable) and not isinstance(x, str) else [x] for x in labels)
        ids = class_ids_of([label for each in lists for label in each], self._names)
        return self[np.isin(self.class_ids, ids)]

    def __getstate__(self) -> dict[str, Any]:
        outputs = None
        if self.task == "tensors" and self._outputs:  # such a result has nothing else
            outputs = LazyOutputs(list, self.outputs)
            outputs.get()
        state = {**self.__dict__, "_outputs": outputs}
        state.pop("masks", None)
        if state.pop("_make_frame", None):
            state["frame"] = self.frame
        return state

    def __repr__(self) -> str:
        rows = [f"{row.text or row.label} {row.score:.2f}" for row in self[:5]] if len(self) else []
        rows += ["..."] * (len(self) > 5)
        return f"<Result {self.task}: {', '.join(rows) or 'no rows'}>"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON. Pictures and maps are left out."""
        height, width = self.image_size
        timing = {stage: round(ms, 3) for stage, ms in self.timing.items()}
        values: dict[str, Any] = {
            "task": self.task,
            "height": height,
            "width": width,
            "timing": timing,
        }
        if self.index is not None:
            values |= {"source": self.source, "index": self.index, "timestamp": self.timestamp}
        if self.position is not None:
            values["position"] = round(self.position, 6)
        if self.reused:
            values["reused"] = True
        if self.events:
            values["events"] = [event.to_dict() for event in self.events]
        if self._tracked and self._tracked.ended:
            values["ended_tracks"] = self.ended_tracks
        if "scores" in self._rows:
            values["detections"] = [row.to_dict() for row in self]
        if "embedding" in self._whole:
            values["embedding"] = self.embedding.astype(float).round(6).tolist()
        if of_frame := self._whole.keys() - _FRAME_COLUMNS:
            values["data"] = {name: to_json_value(self._whole[name]) for name in sorted(of_frame)}
        return values

    def to_supervision(self, *, keypoints: bool = False) -> Any:
        """`Detections`, `Classifications` or, for landmarks or if asked for, `KeyPoints`."""
        from edgerun.results.interop import to_supervision

        seen = (self._window or Rect(0, 0, *self.image_size[::-1])).corners
        return to_supervision(self._with_masks(), self._row_data(), self._names, keypoints, seen)

    def draw(self, img: ImageSource | None = None) -> Array:
        """A copy of the image with the result on it. All but an RGB array come back as BGR.

        `img` may be a scaled copy of the image that was predicted. A stream's result needs none.
        """
        from edgerun.results.drawing import check_scaled_copy

        if (img := self.frame if img is None else img) is None:
            raise InputError("Only a stream's result keeps its frame. Pass the image: draw(img).")
        # The other stream of a YUV camera may be BGR.
        is_bgr = self._color != "rgb" and getattr(img, "shape", ())[2:] in ((3,), (4,))
        picture = load_bgr(img, "bgr" if is_bgr else self._color)
        check_scaled_copy(picture, self.image_size)
        if "image" in self._whole:
            picture = load_bgr(self.image, "rgb" if self._color == "rgb" else "bgr")
        else:
            self._draw_rows(picture)
        is_rgb = self._color == "rgb" and isinstance(img, np.ndarray)
        return load_bgr(picture, "rgb") if is_rgb else picture

    def _draw_rows(self, picture: Array) -> None:
        """A second model's labels join each row's tag, and its shapes are drawn where they are."""
        from edgerun.results.drawing import draw

        notes = [""] * len(self)
        for column in self._row_data().values():
            for index, answer in enumerate(column if column.dtype == object else ()):
                if not (isinstance(answer, Result) and len(answer)):
                    continue
                has_shapes = answer._rows.keys() & {"boxes", "keypoints"}
                # A track keeps its answer as it moves on, and the shapes would stay behind.
                if has_shapes and answer._answers_box == self[index].box:
                    answer._draw_rows(picture)
                elif "boxes" in answer._rows or not has_shapes:
                    notes[index] += f" | {answer[0].text or answer[0].label}"
        draw(picture, self._known(), self._names, self.image_size, self._window, notes)

    @classmethod
    def _joined(cls, results: Sequence[Result]) -> Result:
        """The rows of several results for one image."""
        first = results[0]
        filled = [result for result in results if len(result)] or [first]
        try:
            rows = {
                name: np.concatenate([r._rows[name] for r in filled]) for name in filled[0]._rows
            }
        except (KeyError, ValueError) as error:
            raise DecoderError(
                f"The columns differ from one part of the image to another: {error}"
            ) from error
        timing = {stage: sum(result.timing[stage] for result in results) for stage in first.timing}
        fields, size = rows | first._whole, first.image_size
        return cls(
            first.task, size, fields, first._names, timing, None, first._color,
            frame_columns=tuple(first._whole),
        )  # fmt: skip

    def _copy(self) -> Result:
        other = object.__new__(Result)
        other.__dict__.update(self.__dict__)
        return other

    def _with_tracks(self, track_ids: Array, tracked: Tracked) -> Result:
        other = self._copy()
        other._rows, other._tracked = {**self._rows, "track_ids": track_ids}, tracked
        return other

    def _known(self) -> dict[str, Any]:
        """The columns that have a property."""
        rows = {name: self._rows[name] for name in _ROW_COLUMNS if name in self._rows}
        return rows | {name: self._whole[name] for name in _FRAME_COLUMNS if name in self._whole}

    def _row_data(self) -> dict[str, Any]:
        return {name: values for name, values in self._rows.items() if name not in _ROW_COLUMNS}

    def _with_masks(self) -> dict[str, Any]:
        return self._known() | ({"masks": self.masks} if "masks" in self._rows else {})

    def _row(self, index: int) -> Row:
        own = {name: values[index] for name, values in self._rows.items()}
        box, rotated = (
            tuple(own.pop(n).tolist()) if n in own else None for n in ("boxes", "rotated_boxes")
        )
        class_id, score = int(own.pop("class_ids")), float(own.pop("scores"))
        extras = own.pop("keypoints", None), own.pop("masks", None), self.image_size
        label, text = label_of(class_id, self._names), own.pop("texts", None)
        track_id = int(own.pop("track_ids")) if "track_ids" in own else None
        return Row(class_id, label, score, box, rotated, *extras, ReadOnlyDict(own), text, track_id)

    def _field(self, name: str) -> Array:
        columns = self._whole if name in _FRAME_COLUMNS else self._rows
        if name not in columns:
            has = [*self._known(), *["data"] * bool(self.data), "outputs"]
            raise NotInResult(
                f"A result of task {self.task!r} has no {name}. It has {', '.join(has)}; see "
                "model.info for why."
            )
        values: Array = columns[name]
        return values


def _checked_index(index: Any) -> Any:
    """NumPy would take a lone True, False or None for a new axis, and give wrong rows quietly."""
    # np.where gives a tuple of one.
    if isinstance(index, tuple) and index and all(rest is Ellipsis for rest in index[1:]):
        index = index[0]
    if isinstance(index, slice) or index is Ellipsis:
        return index
    array = np.asarray(None if isinstance(index, tuple) else index)
    if (array.ndim, array.dtype.kind) in ((0, "i"), (0, "u"), (1, "i"), (1, "u"), (1, "b")):
        return array
    if array.shape == (0,):
        return array.astype(np.intp)
    raise InputError(
        "A result takes a row's number, a slice, or an array of numbers or of a bool for each row, "
        f'not {index!r}. `labels` is a list, so to choose by label, write result.only("person").'
    )

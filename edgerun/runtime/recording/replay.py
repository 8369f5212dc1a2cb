"""`replay=`: inference whose answers come from a recording."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.cutouts import Cutout
from edgerun.core.geometry import region_rect
from edgerun.core.options import Options
from edgerun.core.planes import Planes
from edgerun.errors import InputError, ModelError
from edgerun.images import Frame, load_bgr
from edgerun.loading import ModelPlan
from edgerun.preprocess.config import PreprocessConfig
from edgerun.runtime.inference import Call, Inference, Origin, Trips
from edgerun.runtime.recording.format import Header, Moment, Session, describe_session, layouts
from edgerun.runtime.recording.reader import Recording, load_frame, parts_of
from edgerun.runtime.regions import Part, region_preprocessing
from edgerun.runtime.supervisor import Supervisor

_SAME_PLACE = 0.01  # pixels; another CPU's exp() may move a detector's keypoints by less


class ReplayBackend:
    """Is sent the recorded outputs in place of inputs, and gives them back."""

    device = "replay"
    capacity = parallel = 1
    hung = 0

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        return inputs

    def acquire_free_devices(self) -> None:
        pass

    def close(self) -> None:
        pass


class Replay(Inference):
    """Geometry, decoding, the queue and the statistics are those of a run on the device."""

    def __init__(self, plan: ModelPlan, nms_options: Options, answers: RecordedAnswers) -> None:
        super().__init__(plan, Supervisor(ReplayBackend, is_chip=False), nms_options)
        self.answers, self._region_preprocessing = answers, region_preprocessing(plan)
        self.replays = answers.newest.sha256

    def check_options(self, wanted: Options) -> None:
        """Each frame has the thresholds of the run that recorded it, and is checked by itself."""
        self.plan.check_options(wanted, wanted)
        self.answers.check_options(wanted)

    def begin(self, call: Call) -> Trips:
        given, answers = call.given, self.answers
        if isinstance(given, list):
            return _Lookup(self, lambda _: answers.for_tensors(given, call.options))
        # A replayed stream's frame is known by its origin. One that `motion` passed over has no
        # pixels of its own, yet a second model may have been asked about it.
        taken = answers.taken_at(call.origin)
        bgr = cache(lambda: _bgr(given))
        if not taken:
            bgr()  # now, as the picture may change

        def find(index: int) -> list[Array]:
            part = call.parts[index]
            how = self.plan.preprocessing if part is None else self._region_preprocessing
            if places := [place for place, recorded in taken if _same_part(part, recorded)]:
                return answers.newest_of(places, call.options, how)
            # A picture may have been recorded twice, and a faulty chip may have answered otherwise.
            preferred = Place(call.recorded, index) if call.recorded else None
            return answers.for_picture(bgr(), part, call.options, how, preferred)

        return _Lookup(self, find)


def _bgr(picture: Frame | Planes) -> Array:
    from edgerun.preprocess.cameras import to_bgr  # loads numba

    return (
        to_bgr(picture) if isinstance(picture, Planes) else load_bgr(picture.pixels, picture.color)
    )


class _Lookup(NamedTuple):
    replay: Replay
    find: Callable[[int], list[Array]]

    def run(self, index: int, inputs: Sequence[Array], wait_for_batch: bool) -> Sequence[Array]:
        return self.replay.run(index, self.find(index), wait_for_batch)

    def finish(self) -> None:
        pass


class Place(NamedTuple):
    """Of an answer in a recording."""

    path: Path
    number: int


class RecordedAnswers:
    """One model's share of a recording.

    The key is the picture and not the device's input, whose last bit may depend on the CPU that
    resized it. So the preprocessing settings have to be compared as well.
    """

    def __init__(self, recording: Recording, plan: ModelPlan) -> None:
        self.path, self._plan = recording.path, plan
        ours = describe_session(plan.spec, plan.default_options, "", {})
        self.headers = _frames_of(ours, recording)
        self.newest = next(reversed(self.headers.values())).session
        self._by_thresholds = {h.session.thresholds: h.session for h in self.headers.values()}
        self._load = lru_cache(maxsize=2)(load_frame)  # a frame's regions are asked for together
        self._by_origin: dict[object, list[tuple[Place, Part | None]]] = defaultdict(list)
        for place, part in self.pictures():
            if origin := self.headers[place.path].origin:
                self._by_origin[_origin_key(origin)].append((place, part))

    @property
    def min_conf(self) -> float:
        """A runtime's NMS has left no weaker boxes in the recording."""
        return self.newest.thresholds[0] if self.newest.thresholds else 0.0

    def default_options(self) -> Options:
        """Behind a runtime's NMS, the thresholds that it had are the ones that can be replayed."""
        if self.newest.thresholds is None:
            return self._plan.default_options
        conf, iou = self.newest.thresholds
        conf = self.newest.arguments.get("conf", conf)  # there if the NMS went down to a min_conf
        return msgspec.structs.replace(self._plan.default_options, conf=conf, iou=iou)

    def check_options(self, options: Options) -> None:
        refusals = [
            _threshold_mismatch(session, options) for session in self._by_thresholds.values()
        ]
        if all(refusals):
            raise InputError(refusals[-1])

    def for_picture(
        self,
        bgr: Array,
        part: Part | None,
        options: Options,
        preprocessing: PreprocessConfig | None,
        preferred: Place | None = None,
    ) -> list[Array]:
        """The `preferred` answer if it is to this picture, or else the newest that fits."""
        places = [
            place
            for place, recorded in self._index.get(_picture_key(bgr, part), ())
            if _same_cutout(part, recorded)
        ]
        if not places:
            what = "picture" if part is None else f"region, {tuple(part)[:4]} of the picture,"
            raise InputError(
                f"This {what} is not in the recording {self.path}. Only the very same pixels find "
                "a frame: take them from edgerun.Recording, or from `edgerun recording --save`."
            )
        chosen = [preferred] if preferred and preferred in places else places
        return self.newest_of(chosen, options, preprocessing)

    def taken_at(self, origin: Origin | None) -> Sequence[tuple[Place, Part | None]]:
        """The answers about one frame of a recorded stream."""
        return self._by_origin.get(_origin_key(origin), ()) if origin else ()

    def newest_of(
        self, places: Sequence[Place], options: Options, preprocessing: PreprocessConfig | None
    ) -> list[Array]:
        """The last of these answers that fits the options and the preprocessing."""
        refusals = []
        for place in reversed(places):
            header = self.headers[place.path]
            refusals.append(
                _threshold_mismatch(header.session, options)
                or _preprocessing_mismatch(header, preprocessing)
            )
            if not refusals[-1]:
                return self._outputs(place)
        raise InputError(refusals[0])

    def for_tensors(self, tensors: Sequence[Array], options: Options) -> list[Array]:
        places = [place for place, _ in self._index.get(self._tensors_key(tensors), ())]
        for place in reversed(places):
            if not _threshold_mismatch(self.headers[place.path].session, options):
                return self._outputs(place)
        raise InputError(f"model.run was not given these tensors in the recording {self.path}.")

    @cached_property
    def _index(self) -> dict[bytes, list[tuple[Place, Part | None]]]:
        index = defaultdict(list)
        for path in self.headers:
            frame = load_frame(path)
            if frame.call == "run":
                index[self._tensors_key(frame.inputs)].append((Place(path, 0), frame.regions[0]))
                continue
            bgr = frame.bgr()
            for number, part in enumerate(frame.regions):
                index[_picture_key(bgr, part)].append((Place(path, number), part))
        return index

    def _tensors_key(self, tensors: Sequence[Array]) -> bytes:
        pairs = zip(tensors, self._plan.feed.ports, strict=False)
        return b"run" + _digest([tensor.astype(port.dtype) for tensor, port in pairs])

    def _outputs(self, place: Place) -> list[Array]:
        outputs, spec = self._load(place.path).outputs[place.number], self._plan.spec
        # The kernels check no bounds. Only `run` on the CPU has outputs of open sizes.
        is_open = spec.open_inputs and self.headers[place.path].call == "run"
        is_read_by_kernels = self._plan.reads_codes or not spec.runs_in_float
        if len(outputs) != len(spec.outputs) or (
            is_read_by_kernels and not is_open and layouts(outputs) != self.newest.outputs
        ):
            raise InputError(f"{place.path} holds other outputs than its model has.")
        return [output.copy() for output in outputs]

    def pictures(self) -> list[tuple[Place, Part | None]]:
        """Every answer that is to a picture, oldest first."""
        return [
            (Place(path, number), part)
            for path, header in self.headers.items()
            if header.call != "run"
            for number, part in enumerate(parts_of(header))
        ]


def _frames_of(ours: Session, recording: Recording) -> dict[Path, Header]:
    everything = recording._headers
    same_file = {path: h for path, h in everything.items() if h.session.sha256 == ours.sha256}
    if not same_file:
        names = {f"{h.session.model} ({h.session.sha256[:12]})" for h in everything.values()}
        raise ModelError(
            f"{recording.path} was recorded with another model: {', '.join(sorted(names))}, not "
            f"{ours.model} ({ours.sha256[:12]}). Replay it with the files that made it."
        )

    def tensors(session: Session) -> tuple[object, ...]:
        return session.output_names, session.inputs, session.outputs

    frames = {path: h for path, h in same_file.items() if tensors(h.session) == tensors(ours)}
    if not frames:
        theirs = next(reversed(same_file.values())).session
        arguments = ", ".join(f"{name}={value!r}" for name, value in theirs.arguments.items())
        raise ModelError(
            f"{recording.path} is of this file, but with other tensors than it has now. Open it "
            f"as it was recorded: {arguments}."
        )
    return frames


def _threshold_mismatch(session: Session, options: Options) -> str:
    """Why these options cannot be had from that session's answers, if they cannot."""
    if session.thresholds is None:
        return ""
    conf, iou = session.thresholds
    if options.conf >= conf and options.iou == iou:
        return ""
    return (
        f"conf={options.conf:g}, iou={options.iou:g} cannot be replayed: the runtime's own NMS had "
        f"already applied conf={conf:g}, iou={iou:g} to what was recorded. Only conf can be "
        'raised. To be free of that, record with a lower conf or with tail="kernel".'
    )


def _preprocessing_mismatch(header: Header, preprocessing: PreprocessConfig | None) -> str:
    """Why the device would not have got the same input, if it would not."""
    ours = msgspec.json.decode(msgspec.json.encode(preprocessing)) or {}
    for name, theirs in header.preprocessing.items():
        if ours.get(name, theirs) != theirs:
            return (
                f"This picture was recorded with {name} = {theirs!r}, and the model now has "
                f"{ours[name]!r}. What the device would answer to that is not in the recording. "
                "Use the same settings, and give a region as a region."
            )
    return ""


def _origin_key(origin: Origin | Moment) -> tuple[float, int, float]:
    """Without the source's name, which a replay may change."""
    return origin.seconds, origin.number, origin.timestamp


def _picture_key(bgr: Array, part: Part | None) -> bytes:
    if isinstance(part, Cutout):
        return b"cutout" + _digest([bgr])
    if part is not None:
        rect = region_rect(part, (bgr.shape[0], bgr.shape[1]))
        bgr = bgr[rect.rows, rect.columns]
    return _digest([bgr])


def _same_part(ours: Part | None, theirs: Part | None) -> bool:
    if isinstance(ours, Cutout) and isinstance(theirs, Cutout):
        return _same_cutout(ours, theirs)
    return ours == theirs


def _same_cutout(ours: Part | None, theirs: Part | None) -> bool:
    if not (isinstance(ours, Cutout) and isinstance(theirs, Cutout)):
        return True  # their keys have been compared already
    corners = np.array([(0, 0), (ours.width, ours.height)])
    distance = np.abs(ours.to_image(corners) - theirs.to_image(corners)).max()
    return ours[2:4] == theirs[2:4] and ours.is_face == theirs.is_face and distance < _SAME_PLACE


def _digest(arrays: Sequence[Array]) -> bytes:
    digest = hashlib.sha256(repr([array.shape for array in arrays]).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()

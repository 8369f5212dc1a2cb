"""What `record=` and `replay=` change about opening a model."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from edgerun.core.addresses import refuse_address
from edgerun.core.config import Settings, parse_config
from edgerun.core.options import Options
from edgerun.core.spec import RECORDED_FACTS, ModelSpec
from edgerun.errors import ModelError
from edgerun.loading import ModelPlan
from edgerun.loading.devices import parse_device
from edgerun.runtime.inference import Inference
from edgerun.runtime.recording.format import describe_session, model_hash
from edgerun.runtime.recording.reader import Recording, parts_of, recording_path
from edgerun.runtime.recording.recorder import Recorder
from edgerun.runtime.recording.replay import RecordedAnswers, Replay
from edgerun.runtime.recording.writer import FrameFolder, FrameWriter
from edgerun.runtime.supervisor import Supervisor
from edgerun.tracking.tracker import WEAK_CONF

RECORD_MB = 500


OpenDevice = Callable[[Options], Supervisor]  # is given the thresholds for a runtime's own NMS


class Mode:
    """A model that neither records nor replays."""

    def __init__(self) -> None:
        self.arguments: dict[str, Any] = {}  # for `Model`, to open the same again

    def locate(self, device: str, emulated: bool) -> tuple[str, bool, dict[str, Any]]:
        """`read_source`'s `device`, `emulated` and further `device_options`."""
        return device, emulated, {}

    def adopt_settings(self, spec: ModelSpec, settings: Settings) -> None:
        """Add to the settings, before the plan is made."""

    def default_options(self, plan: ModelPlan) -> Options:
        return plan.default_options

    def open(
        self, plan: ModelPlan, options: Options, min_conf: float | None, open_device: OpenDevice
    ) -> Inference:
        nms_options = _nms_options(options, _lowest_conf(plan, min_conf))
        return Inference(plan, open_device(nms_options), nms_options)


class _Recording(Mode):
    def __init__(
        self, path: object, megabytes: Any, timeout: float, noted: Mapping[str, Any]
    ) -> None:
        refuse_address(path, "a folder to record in")
        if not (isinstance(megabytes, int | float) and 0 < megabytes < math.inf):
            raise ModelError(f"record_mb= is a recording's size in megabytes, not {megabytes!r}.")
        self._path, self._limit = recording_path(path), int(megabytes * 1e6)
        self._timeout, self._noted = timeout, noted
        self.arguments = {"record": self._path, "record_mb": megabytes}

    def open(
        self, plan: ModelPlan, options: Options, min_conf: float | None, open_device: OpenDevice
    ) -> Inference:
        folder = FrameFolder(self._path, self._limit)
        nms_options, noted = _nms_options(options, _lowest_conf(plan, min_conf)), self._noted
        if nms_options != options:
            noted = {**noted, "conf": options.conf, "min_conf": nms_options.conf}
        device = open_device(nms_options)
        session = describe_session(plan.spec, nms_options, device.backend.device, noted)
        return Recorder(plan, device, nms_options, session, FrameWriter(folder, self._timeout))


class _Replaying(Mode):
    def __init__(self, recording: Recording) -> None:
        self._recording, self.arguments = recording, {"replay": recording.path}

    def locate(self, device: str, emulated: bool) -> tuple[str, bool, dict[str, Any]]:
        """A name means the file that was recorded, and no vendor's runtime is asked for facts.

        At a desk it would otherwise mean the ONNX file of that name, or ask for a device.
        """
        kind, _ = parse_device(device)
        sessions = [header.session for header in self._recording._headers.values()]
        facts = {key: fact for session in sessions for key, fact in session.runtime_facts.items()}
        names = sorted({name for session in sessions for name in session.output_names})
        options = {RECORDED_FACTS: {**facts, "output_names": names}}
        if kind == "cpu" or all(session.format == "onnx" for session in sessions):
            return "cpu", False, options
        chips = {session.device.partition(":")[0] for session in sessions} - {"cpu", "emulator"}
        return (chips.pop() if kind == "auto" and len(chips) == 1 else kind), True, options

    def adopt_settings(self, spec: ModelSpec, settings: Settings) -> None:
        """A replay needs no setting that its recording holds, or that 0.2 did not ask for."""
        sha256 = model_hash(spec)
        own = [h for h in self._recording._headers.values() if h.session.sha256 == sha256]
        versions = {header.session.versions.get("edgerun", "") for header in own}
        settings.is_stored = any(version.startswith("0.2.") for version in versions)
        if not (pictures := [header for header in reversed(own) if header.preprocessing]):
            return
        # The newest whole picture's, since a region may be fitted otherwise.
        values = dict(max(pictures, key=lambda header: None in parts_of(header)).preprocessing)
        values |= values.pop("normalization", {})
        recorded = settings.recorded = parse_config(values, str(self._recording.path))
        # A later release may read the model's own files more exactly.
        stale = [name for name in values if settings.origins.get(name) == spec.metadata_origin]
        changes = {name: recorded.get(name) for name in stale}
        settings.config = msgspec.structs.replace(settings.config, **changes)

    def default_options(self, plan: ModelPlan) -> Options:
        self._answers = RecordedAnswers(self._recording, plan)
        return self._answers.default_options()

    def open(
        self, plan: ModelPlan, options: Options, min_conf: float | None, open_device: OpenDevice
    ) -> Inference:
        self._answers.check_options(options)
        return Replay(plan, _nms_options(options, self._answers.min_conf), self._answers)


def choose_mode(
    record: Any, record_mb: float, replay: Any, timeout: float, noted: Mapping[str, Any]
) -> Mode:
    """`noted` are the model's arguments that a recording keeps."""
    if record is not None and replay is not None:
        raise ModelError("A replay has no device to record. Give record= or replay=, not both.")
    if replay is not None:
        return _Replaying(Recording(replay))
    return Mode() if record is None else _Recording(record, record_mb, timeout, noted)


def _lowest_conf(plan: ModelPlan, min_conf: float | None) -> float | None:
    """A tracker's weak boxes cost a runtime's own NMS nothing, unless it makes a mask for each."""
    nms = plan.spec.nms
    if nms is None or nms.score_threshold is None or nms.layout == "byte_mask":
        return min_conf
    return WEAK_CONF if min_conf is None else min(min_conf, WEAK_CONF)


def _nms_options(options: Options, min_conf: float | None) -> Options:
    if min_conf is None or min_conf >= options.conf:
        return options
    return msgspec.structs.replace(options, conf=min_conf)

"""Chooses a model's pipeline: plain, recording or replaying."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import msgspec

from edgerun.core.addresses import refuse_address
from edgerun.core.options import Options
from edgerun.core.spec import RECORDED_FACTS
from edgerun.errors import ModelError
from edgerun.loading import ModelPlan
from edgerun.loading.devices import parse_device
from edgerun.runtime.recording.answers import RecordedAnswers
from edgerun.runtime.recording.folder import FrameFolder
from edgerun.runtime.recording.reader import Recording, recording_path
from edgerun.runtime.recording.recorder import RecordingPipeline
from edgerun.runtime.recording.session import describe_session
from edgerun.runtime.recording.writer import FrameWriter
from edgerun.runtime.supervisor import Supervisor

RECORD_MB = 500


def loosest_options(
    options: Options, min_conf: float | None, answers: RecordedAnswers | None
) -> Options:
    """What a runtime's own NMS is opened with or, in a replay, was."""
    lowest = answers.min_conf if answers else min_conf
    if lowest is None or lowest >= options.conf:
        return options
    return msgspec.structs.replace(options, conf=lowest)


def open_folder(path: object, megabytes: float) -> FrameFolder:
    refuse_address(path, "a folder to record in")
    if not (isinstance(megabytes, Real) and 0 < megabytes < math.inf):
        raise ModelError(f"record_mb= is a recording's size in megabytes, not {megabytes!r}.")
    return FrameFolder(recording_path(path), int(megabytes * 1e6))


def start_recording(
    plan: ModelPlan,
    options: Options,
    loosest: Options,
    device: Supervisor,
    folder: FrameFolder,
    timeout: float,
    arguments: Mapping[str, Any],
) -> RecordingPipeline:
    if loosest != options:
        arguments = {**arguments, "conf": options.conf, "min_conf": loosest.conf}
    session = describe_session(plan.spec, loosest, device.backend.device, arguments)
    return RecordingPipeline(plan, options, device, session, lambda: FrameWriter(folder, timeout))


def how_to_find(recording: Recording, device: str) -> tuple[str, bool]:
    """`read_source`'s `device` and `emulated`, so that a name means the file that was recorded.

    At a desk it would otherwise mean the ONNX file of that name, or ask for a device.
    """
    kind, _ = parse_device(device)
    sessions = [header.session for header in recording._headers.values()]
    if kind == "cpu" or all(session.format == "onnx" for session in sessions):
        return "cpu", False
    chips = {session.device.partition(":")[0] for session in sessions} - {"cpu", "emulator"}
    return (chips.pop() if kind == "auto" and len(chips) == 1 else kind), True


def recorded_facts(recording: Recording | None) -> dict[str, Any]:
    """Further `device_options` for `read_source`, in place of asking a vendor's runtime."""
    headers = recording._headers.values() if recording else ()
    facts = {key: fact for h in headers for key, fact in h.session.runtime_facts.items()}
    return {RECORDED_FACTS: facts} if facts else {}

"""Compiled vision models on Hailo-8 and Axelera Metis accelerators, behind one class."""

from edgerun.errors import (
    DecoderError,
    DeviceBusy,
    DeviceError,
    DeviceNotFound,
    DeviceTimeout,
    EdgerunError,
    InputError,
    ModelError,
)
from edgerun.loading.info import ModelInfo
from edgerun.model import Model
from edgerun.results.result import Result
from edgerun.results.row import Row
from edgerun.runtime.recording.reader import RecordedFrame, Recording
from edgerun.runtime.stats import Stats
from edgerun.streaming.sources import Source
from edgerun.streaming.stream import Stream
from edgerun.streaming.writer import VideoWriter
from edgerun.tracking.events import Event
from edgerun.tracking.line import Line
from edgerun.tracking.tracker import Tracker
from edgerun.tracking.zone import Zone

__version__ = "0.3.0"

__all__ = [
    "DecoderError",
    "DeviceBusy",
    "DeviceError",
    "DeviceNotFound",
    "DeviceTimeout",
    "EdgerunError",
    "Event",
    "InputError",
    "Line",
    "Model",
    "ModelError",
    "ModelInfo",
    "RecordedFrame",
    "Recording",
    "Result",
    "Row",
    "Source",
    "Stats",
    "Stream",
    "Tracker",
    "VideoWriter",
    "Zone",
    "__version__",
]

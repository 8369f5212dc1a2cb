"""Compiled vision models on Hailo-8 and Axelera Metis accelerators, behind one class."""

from edgerun.errors import (
    DeviceBusy,
    DeviceError,
    DeviceNotFound,
    DeviceTimeout,
    EdgerunError,
    InputError,
    ModelError,
)
from edgerun.model import Model
from edgerun.results.result import Result

__all__ = [
    "DeviceBusy",
    "DeviceError",
    "DeviceNotFound",
    "DeviceTimeout",
    "EdgerunError",
    "InputError",
    "Model",
    "ModelError",
    "Result",
]

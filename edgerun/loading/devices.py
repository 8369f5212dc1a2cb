"""Which backend runs a file. The device never changes silently."""

import os
from collections.abc import Mapping
from typing import Any

from edgerun.core.config import Config, Settings
from edgerun.core.limits import user_path
from edgerun.core.spec import ModelSpec
from edgerun.emulation.opening import open_emulator
from edgerun.errors import DeviceNotFound, ModelError
from edgerun.loading.reordered import Reordered
from edgerun.vendors.axelera.backend import AxeleraBackend
from edgerun.vendors.backend import Backend
from edgerun.vendors.cpu.backend import CpuBackend
from edgerun.vendors.hailo.backend import HailoBackend
from edgerun.vendors.hailo.spec import HefModelSpec

_DEVICE_OF_FORMAT = {"axelera": "axelera", "hef": "hailo", "onnx": "cpu", "packed": "cpu"}
_KINDS = ("auto", "cpu", "hailo", "axelera")


def parse_device(device: str) -> tuple[str, str | None]:
    """The kind of device, and its id if there is one. An id may hold colons of its own."""
    kind, _, device_id = str(device).partition(":")
    if kind not in _KINDS or (device_id and kind in ("auto", "cpu")):
        raise DeviceNotFound(
            f"Unknown device {device!r}. Choose one of {', '.join(_KINDS)}; an accelerator may be "
            'followed by an id, as in "axelera:0".'
        )
    return kind, device_id or None


def open_backend(
    spec: ModelSpec,
    settings: Settings,
    *,
    device: str,
    emulate: str | os.PathLike[str] | bool | None,
    options: Mapping[str, Any],
    timeout: float,
    preprocess_defaults: Config,
    thresholds: tuple[float, float],
) -> Backend:
    kind, device_id = parse_device(device)
    if options.get("nms_by_score") and not (spec.nms and spec.nms.layout == "by_score"):
        raise ModelError(f"nms_by_score cannot apply: {spec.path} has no NMS output by class.")
    if emulate is True and (spec.split or spec.format == "packed"):
        return open_emulator(spec, None, settings, options)
    if emulate is not None:
        if spec.split:
            raise ModelError(
                f"{spec.path} holds its own float network, so {emulate} is not needed. Pass "
                "emulate=True; on the command line, put a bare --emulate after the other arguments."
            )
        if spec.format == "onnx" or not isinstance(emulate, str | os.PathLike):
            raise ModelError(
                "emulate= takes the float ONNX file that a compiled model was made from, as in "
                'Model("build", emulate="float.onnx"). An ONNX file by itself runs on the CPU.'
            )
        network = user_path(emulate)
        return open_emulator(
            spec,
            network,
            settings,
            options,
            preprocess_defaults=preprocess_defaults,
            thresholds=thresholds,
        )
    if spec.format == "split":
        raise ModelError(
            f"{spec.path} holds no compiled model yet. Compile {spec.program.name} with the "
            "commands that `edgerun split` printed, and put the HEF or the Metis build into the "
            "folder. Until then, pass emulate=True (--emulate on the command line)."
        )
    if kind not in ("auto", needed := _DEVICE_OF_FORMAT[spec.format]):
        emulation = "Pass emulate=True" if spec.split else 'Pass emulate="float.onnx"'
        advice = "Compile it for that device" if needed == "cpu" else emulation
        raise ModelError(
            f"{spec.path} runs on device {needed!r}, not {kind!r}. {advice}, or leave device= out."
        )
    if spec.format == "packed":
        return open_emulator(spec, None, settings, options)
    if spec.format == "onnx":
        return CpuBackend(spec, options)
    build = (spec.split and spec.split.build) or spec
    chip: Backend = (
        HailoBackend(build, device_id, options, timeout, thresholds)
        if isinstance(build, HefModelSpec)
        else AxeleraBackend(build, device_id, options, timeout)
    )
    return Reordered(chip, spec.split) if spec.split else chip

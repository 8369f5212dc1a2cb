"""Which backend runs a file. The device never changes silently."""

import os
from collections.abc import Mapping
from typing import Any

from edgerun.core.addresses import refuse_address
from edgerun.core.config import Config, Settings
from edgerun.core.limits import user_path
from edgerun.core.spec import ModelSpec
from edgerun.errors import DeviceNotFound, ModelError
from edgerun.loading.emulator import open_emulator
from edgerun.loading.reordered import Reordered
from edgerun.vendors import Backend, OpenRequest, all_vendors, vendor_of


def parse_device(device: str) -> tuple[str, str | None]:
    """The kind of device, and its id if there is one. An id may hold colons of its own."""
    kind, _, device_id = str(device).partition(":")
    plain = ["auto", *(vendor.name for vendor in all_vendors() if not vendor.is_accelerator)]
    accelerators = [vendor.name for vendor in all_vendors() if vendor.is_accelerator]
    if kind not in accelerators and (device_id or kind not in plain):
        refuse_address(device, "a device", DeviceNotFound)
        raise DeviceNotFound(
            f"Unknown device {device!r}. Choose one of {', '.join(plain + accelerators)}; an "
            f'accelerator may be followed by an id, as in "{accelerators[0]}:0".'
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
            "commands that `edgerun split` printed, and put the compiled model into the "
            "folder. Until then, pass emulate=True (--emulate on the command line)."
        )
    vendor = vendor_of(spec)
    if kind not in ("auto", vendor.name):
        emulation = "Pass emulate=True" if spec.split else 'Pass emulate="float.onnx"'
        advice = emulation if spec.runs_on_chip else "Compile it for that device"
        raise ModelError(
            f"{spec.path} runs on device {vendor.name!r}, not {kind!r}. {advice}, or leave "
            "device= out."
        )
    if spec.format == "packed":
        return open_emulator(spec, None, settings, options)
    vendor.check_options(spec, options)
    request = OpenRequest(settings, options, device_id, timeout, thresholds, preprocess_defaults)
    if spec.split and spec.split.build:
        return Reordered(vendor.open(spec.split.build, request), spec.split)
    return vendor.open(spec, request)

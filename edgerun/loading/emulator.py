"""Opens a model in the emulator, with the same `device_options` as on its device."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from edgerun.core.config import Config, Settings
from edgerun.core.spec import ModelSpec
from edgerun.emulation.opening import emulate_folder
from edgerun.errors import DeviceError, EdgerunError, ModelError
from edgerun.vendors import Backend, DeviceOptions, OpenRequest, all_vendors, vendor_of
from edgerun.vendors.backend import Threads, parse_device_options


class _EmulatorOptions(DeviceOptions):
    threads: Threads = 0


def open_emulator(
    spec: ModelSpec,
    network: Path | None,
    settings: Settings,
    options: Mapping[str, Any],
    *,
    preprocess_defaults: Config = Config(),  # noqa: B008  (frozen)
    thresholds: tuple[float, float] = (0.25, 0.45),
) -> Backend:
    """Emulate `spec` with the float `network`, or else with a folder's own device graph."""
    own = {name: value for name, value in options.items() if name == "threads"}
    others = {name: value for name, value in options.items() if name != "threads"}
    threads = parse_device_options(own, _EmulatorOptions).threads
    _check_options(spec, others)
    if network is not None:
        request = OpenRequest(
            settings, others, thresholds=thresholds, preprocess_defaults=preprocess_defaults
        )
        return vendor_of(spec).emulate(spec, network, request, threads)
    if spec.runs_on_chip and not spec.split:
        raise ModelError(f'To emulate {spec.path}, give its float network: emulate="model.onnx".')
    return emulate_folder(spec, threads)


def _check_options(spec: ModelSpec, options: Mapping[str, Any]) -> None:
    """A build takes its vendor's options. An uncompiled folder takes those of any chip."""
    vendors = [vendor_of(spec)] if spec.runs_on_chip else all_vendors()
    fields = {v: [f.encode_name for f in msgspec.structs.fields(v.options)] for v in vendors}
    known = dict.fromkeys(["threads", *(name for names in fields.values() for name in names)])
    if unknown := [name for name in options if name not in known]:
        raise DeviceError(
            f"device_options: unknown option `{unknown[0]}`. The emulator of {spec.path} takes "
            f"{', '.join(known)}."
        )
    if spec.runs_on_chip:
        vendors[0].check_options(spec, options)
        return
    for name, value in options.items():
        owners = [vendor for vendor in vendors if name in fields[vendor]]
        refusals = []
        for vendor in owners:
            try:
                vendor.check_options(spec, {name: value})
            except EdgerunError as refusal:
                refusals.append(refusal)
        if len(refusals) == len(owners):
            raise refusals[0]

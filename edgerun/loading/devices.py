"""Which backend runs a file: its device, or the emulator. The device never changes silently."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from edgerun.core.addresses import refuse_address
from edgerun.core.arrays import Array
from edgerun.core.config import Config, Settings
from edgerun.core.limits import user_path
from edgerun.core.spec import ModelSpec, SplitSpec
from edgerun.emulation.backend import emulate_folder
from edgerun.errors import DeviceError, DeviceNotFound, EdgerunError, ModelError
from edgerun.vendors import Backend, DeviceOptions, OpenRequest, all_vendors, vendor_of
from edgerun.vendors.backend import Threads, parse_device_options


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


class Reordered:
    """Takes and gives buffers in the device graph's order."""

    def __init__(self, chip: Backend, split: SplitSpec) -> None:
        self._chip, self._outputs = chip, split.output_order
        self._inputs = [split.input_order.index(i) for i in range(len(split.input_order))]

    @property
    def device(self) -> str:
        return self._chip.device

    @property
    def capacity(self) -> int:
        return self._chip.capacity

    @property
    def parallel(self) -> int:
        return self._chip.parallel

    @property
    def hung(self) -> int:
        return self._chip.hung

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        outputs = self._chip.run(_Permuted(inputs, self._inputs), wait_for_batch=wait_for_batch)
        return _Permuted(outputs, self._outputs)

    def acquire_free_devices(self) -> None:
        self._chip.acquire_free_devices()

    def close(self) -> None:
        self._chip.close()


class _Permuted(list[Array]):
    """Holds on to the original, since pooled buffers are lent again once that is dropped."""

    def __init__(self, buffers: Sequence[Array], order: Sequence[int]) -> None:
        super().__init__(buffers[index] for index in order)
        self._loan = buffers

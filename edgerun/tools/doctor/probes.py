"""The child's side: the doctor's only code that imports or calls a vendor."""

import importlib
import importlib.metadata
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from edgerun.errors import DeviceBusy, EdgerunError
from edgerun.loading import names as catalog
from edgerun.loading import read_source
from edgerun.tools.doctor.child import FACTS_FILE, Facts
from edgerun.vendors.axelera import backend as axelera
from edgerun.vendors.hailo import runtime as hailo_runtime
from edgerun.vendors.hailo.zoo import read_needs

# HailoRT gives the first for no device too, but the probe opens only those that a scan found.
_HAILO_BUSY = re.compile("OUT_OF_PHYSICAL_DEVICES|DEVICE_IN_USE")


class _Probe:
    def __init__(self, user_folder: str) -> None:
        self._facts = Facts(outcome="crash")  # until it gets to say otherwise
        self._scratch, self._user_folder = Path.cwd(), user_folder

    def run(self, name: str, *arguments: str) -> None:
        facts = self._facts
        try:
            getattr(self, name)(*arguments)
        except Exception as error:
            ours = isinstance(error, EdgerunError)
            facts.error = str(error) if ours else f"{type(error).__name__}: {error}"
            if facts.outcome != "absent":
                busy = isinstance(error, DeviceBusy) or _HAILO_BUSY.search(facts.error)
                facts.outcome = "busy" if busy else "error"
        else:
            facts.outcome = "done"
        self._begin(facts.step)

    def hailo(self) -> None:
        runtime = self._import("hailo_platform")
        self._facts.version = str(runtime.__version__)
        self._begin("scan")
        devices = runtime.Device.scan()
        self._begin("identify")
        for device in devices:
            self._facts.chips[str(device)] = hailo_runtime.attached_chip(device)
        if devices:
            self._begin("open")
            params = runtime.VDevice.create_params()
            params.scheduling_algorithm = runtime.HailoSchedulingAlgorithm.ROUND_ROBIN
            runtime.VDevice(params).release()

    def axelera(self) -> None:
        with suppress(importlib.metadata.PackageNotFoundError):
            self._facts.version = importlib.metadata.version("axelera-runtime")
        runtime = self._import("axelera.runtime")
        self._begin("scan")
        with runtime.Context() as context:
            devices = context.list_devices()
            self._facts.chips = {str(device.name): "metis" for device in devices}
            self._begin("open")
            for device in devices:
                self._facts.free_cores[str(device.name)] = _free_cores(runtime, context, device)

    def model(self, source: str) -> None:
        self._begin("find")
        os.chdir(self._user_folder)  # for relative paths
        path = catalog.resolve(source, download=False).absolute()
        os.chdir(self._scratch)
        self._facts.path = str(path)
        self._begin("read")
        if path.suffix.lower() == ".hef":
            self._facts.format, self._facts.hef = "hef", read_needs(path)
            return
        spec, _ = read_source(path)
        try:
            self._facts.format = spec.format
            if spec.format == "axelera":
                self._begin("load")
                axelera.AxeleraBackend(
                    (spec.split and spec.split.build) or spec, None, {}, 10.0
                ).close()
        finally:
            spec.release()

    def _import(self, name: str) -> Any:
        self._begin("import")
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name in (name, name.partition(".")[0]):
                self._facts.outcome = "absent"
            raise

    def _begin(self, step: str) -> None:
        self._facts.step = step
        draft = self._scratch / "draft"
        draft.write_bytes(msgspec.json.encode(self._facts))
        draft.replace(self._scratch / FACTS_FILE)


def _free_cores(runtime: Any, context: Any, device: Any) -> int:
    """The runtime never fills in `in_use`, so only connecting tells."""
    for cores in range(device.subdevice_count, 0, -1):
        with suppress(runtime.DeviceInUse):
            context.device_connect(device, cores).release()
            return cores
    return 0


if __name__ == "__main__":
    _Probe(sys.argv[1]).run(*sys.argv[2:])

"""The Hailo-8, 8L and 10H. Emulation needs onnx and OpenCV, so it is imported when used."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgerun.core.extras import needing_tools
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.errors import ModelError
from edgerun.vendors.backend import Backend, parse_device_options
from edgerun.vendors.diagnoses import Diagnoses
from edgerun.vendors.hailo.backend import HailoBackend
from edgerun.vendors.hailo.byte_masks import MASK_AREAS
from edgerun.vendors.hailo.chip import HailoOptions
from edgerun.vendors.hailo.diagnoses import HailoDiagnoses
from edgerun.vendors.hailo.heads import expose_heads
from edgerun.vendors.hailo.hef import read_hef
from edgerun.vendors.hailo.hef_names import node_names
from edgerun.vendors.hailo.hef_ops import with_mask_areas
from edgerun.vendors.hailo.nms_decoder import FAMILY
from edgerun.vendors.hailo.runtime import chip_temperature
from edgerun.vendors.hailo.spec import HefModelSpec
from edgerun.vendors.hailo.ultralytics import with_export_metadata
from edgerun.vendors.hailo.zoo import REPOSITORY
from edgerun.vendors.vendor import NmsEmulator, OpenRequest, Vendor


class Hailo(Vendor):
    name = "hailo"
    formats = ("hef",)
    suffixes = (".hef",)
    options = HailoOptions
    families = (FAMILY,)
    repository = REPOSITORY

    def read(
        self, path: Path, options: Mapping[str, Any], size: tuple[int, int] | None
    ) -> ModelSpec:
        by_score = options.get("nms_by_score") is True
        spec = read_hef(path, options.get("network_group"), nms_by_score=by_score)
        areas = parse_device_options({"mask_areas": options.get("mask_areas")}, HailoOptions)
        return with_export_metadata(with_mask_areas(spec, areas.mask_areas or MASK_AREAS))

    def with_tail(self, spec: ModelSpec, tail: str) -> ModelSpec:
        assert isinstance(spec, HefModelSpec)
        return expose_heads(spec) if tail == "kernel" else spec

    def node_names(self, spec: ModelSpec) -> Mapping[str, set[str]]:
        assert isinstance(spec, HefModelSpec)
        return node_names(spec)

    def check_options(self, spec: ModelSpec, options: Mapping[str, Any]) -> None:
        super().check_options(spec, options)
        if options.get("nms_by_score") and not (spec.nms and spec.nms.layout == "by_score"):
            raise ModelError(f"nms_by_score cannot apply: {spec.path} has no NMS output by class.")
        if options.get("mask_areas") and not (spec.nms and spec.nms.layout == "byte_mask"):
            raise ModelError(f"mask_areas cannot apply: {spec.path} has no NMS output with masks.")

    def open(self, spec: ModelSpec, request: OpenRequest) -> Backend:
        assert isinstance(spec, HefModelSpec)
        return HailoBackend(
            spec, request.device_id, request.options, request.timeout, request.thresholds
        )

    def emulate(
        self, spec: ModelSpec, network: Path, request: OpenRequest, threads: int
    ) -> Backend:
        assert isinstance(spec, HefModelSpec)
        with needing_tools("Emulating a build from an ONNX file"):
            from edgerun.vendors.hailo.emulator import HefEmulator

            return HefEmulator(spec, network, request, threads)

    def emulated_outputs(self, spec: ModelSpec) -> tuple[TensorSpec, ...]:
        from edgerun.vendors.hailo.emulator import emulated_outputs

        return emulated_outputs(spec)

    def emulate_nms(self, spec: ModelSpec, thresholds: tuple[float, float]) -> NmsEmulator | None:
        from edgerun.vendors.hailo.emulated_nms import NOT_EMULATED, NmsOp

        if spec.nms is None or spec.nms.kind in NOT_EMULATED:
            return None
        return NmsOp(spec, thresholds).run

    def temperatures(self, device_ids: str) -> dict[str, float]:
        readings = {name: chip_temperature(name) for name in device_ids.split(",")}
        return {name: degrees for name, degrees in readings.items() if degrees is not None}

    def diagnoses(self) -> Diagnoses:
        return HailoDiagnoses()


VENDOR = Hailo()

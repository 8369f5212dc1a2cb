"""The Hailo-8, 8L and 10H. Emulation needs onnx and OpenCV, so it is imported when used."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgerun.core.spec import RECORDED_FACTS, ModelSpec, TensorSpec
from edgerun.errors import ModelError, needing_tools
from edgerun.vendors.backend import Backend, parse_device_options
from edgerun.vendors.diagnoses import Diagnoses
from edgerun.vendors.hailo.backend import HailoBackend
from edgerun.vendors.hailo.byte_masks import MASK_AREAS
from edgerun.vendors.hailo.chip import chip_temperature
from edgerun.vendors.hailo.diagnoses import HailoDiagnoses
from edgerun.vendors.hailo.heads import expose_heads
from edgerun.vendors.hailo.hef import node_names, read_hef
from edgerun.vendors.hailo.hef_ops import with_mask_areas
from edgerun.vendors.hailo.nms_decoder import FAMILY
from edgerun.vendors.hailo.route import HailoOptions, choose_route, with_binding_reason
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
        # The others are checked when the model opens, and the emulator has one of its own.
        own = {name: options[name] for name in HailoOptions.__struct_fields__ if name in options}
        chosen = parse_device_options(own, HailoOptions)
        spec = read_hef(path, chosen.network_group, nms_by_score=chosen.nms_by_score)
        recorded = options.get(RECORDED_FACTS, {}).get("output_names", ())
        if spec.nms and spec.outputs[spec.nms.output].name in recorded:
            spec = replace(spec, needs_binding="the recording was made behind HailoRT's NMS")
        spec = with_mask_areas(with_binding_reason(spec, chosen), chosen.mask_areas or MASK_AREAS)
        return with_export_metadata(spec)

    def with_tail(self, spec: ModelSpec, tail: str) -> ModelSpec:
        assert isinstance(spec, HefModelSpec)
        if tail == "kernel" or (tail == "auto" and not spec.needs_binding):
            spec = expose_heads(spec)
        return replace(spec, route=choose_route(spec))

    def node_names(self, spec: ModelSpec) -> Mapping[str, set[str]]:
        assert isinstance(spec, HefModelSpec)
        return node_names(spec)

    def check_options(self, spec: ModelSpec, options: Mapping[str, Any]) -> None:
        super().check_options(spec, options)
        if options.get("api") == "direct" and isinstance(spec, HefModelSpec) and spec.needs_binding:
            raise ModelError(f'api="direct" cannot apply to {spec.path}: {spec.needs_binding}.')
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

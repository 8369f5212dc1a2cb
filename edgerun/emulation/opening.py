"""A backend that needs no accelerator: the build's own bytes, computed by the float network."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from edgerun.core.config import Config, Settings
from edgerun.core.extras import needing_tools
from edgerun.core.spec import ModelSpec
from edgerun.emulation.backend import Emulator
from edgerun.errors import ModelError
from edgerun.onnx_graph.session import Graph
from edgerun.vendors.backend import Backend, parse_device_options

_Positive = Annotated[int, msgspec.Meta(ge=1)]


class _Options(msgspec.Struct, forbid_unknown_fields=True):
    threads: Annotated[int, msgspec.Meta(ge=0, le=1024)] = 0  # 0 uses every core
    # Already applied to the spec.
    network_group: str | None = None
    nms_by_score: bool | None = None
    # The chips' own, which change no result: an application keeps its arguments under emulation.
    batch_size: Annotated[int, msgspec.Meta(ge=0)] | None = None
    priority: Annotated[int, msgspec.Meta(ge=0, le=31)] | None = None
    multi_process_service: bool | None = None
    cores: _Positive | None = None
    clock_mhz: _Positive | None = None
    mvm_limit: Annotated[int, msgspec.Meta(ge=1, le=100)] | None = None


def open_emulator(
    spec: ModelSpec,
    network: Path | None,
    settings: Settings,
    options: Mapping[str, Any],
    *,
    preprocess_defaults: Config = Config(),  # noqa: B008  (frozen)
    thresholds: tuple[float, float] = (0.25, 0.45),
) -> Backend:
    """Emulate `spec` with the float `network`, or with a folder's own device part.

    For a HEF, `thresholds` are its NMS op's score and IoU.
    """
    threads = parse_device_options(options, _Options).threads
    if spec.split:
        if spec.runs_in_float:
            logging.getLogger("edgerun").warning(
                "Emulating %s in float, with no quantization: split it with --calib, or put the "
                "compiled model into it.",
                spec.path,
            )
        graph = Graph(spec.split.device_graph, threads=threads)
        return Emulator(replace(spec, inputs=spec.float_inputs), graph)
    if network is None and spec.format == "hef":
        raise ModelError(f'To emulate {spec.path}, give its float network: emulate="model.onnx".')
    if network is None:
        return Emulator(spec, Graph(spec.program, threads=threads))
    with needing_tools("Emulating a build from an ONNX file"):
        from edgerun.emulation.matching import cut_like_build
        from edgerun.onnx_graph.files import load_model
        from edgerun.vendors.hailo.emulator import HefEmulator

        if spec.format == "hef":
            return HefEmulator(spec, network, settings, preprocess_defaults, thresholds, threads)
        device_part = cut_like_build(load_model(network), network, spec, settings)
    return Emulator(spec, Graph(device_part.SerializeToString(), threads=threads))

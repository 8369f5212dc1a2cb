"""Makes an emulator from a folder's own device graph, or from a build's float network."""

import logging
from dataclasses import replace
from pathlib import Path

from edgerun.core.config import Settings
from edgerun.core.extras import needing_tools
from edgerun.core.spec import ModelSpec
from edgerun.emulation.backend import Emulator
from edgerun.onnx_graph.session import Graph


def emulate_folder(spec: ModelSpec, threads: int) -> Emulator:
    """For a packed or split folder, which holds the float graph of its device part."""
    if spec.split is None:
        return Emulator(spec, Graph(spec.program, threads=threads))
    if spec.runs_in_float:
        logging.getLogger("edgerun").warning(
            "Emulating %s in float, with no quantization: split it with --calib, or put the "
            "compiled model into it.",
            spec.path,
        )
    graph = Graph(spec.split.device_graph, threads=threads)
    return Emulator(replace(spec, inputs=spec.float_inputs), graph)


def emulate_build(spec: ModelSpec, network: Path, settings: Settings, threads: int) -> Emulator:
    """Cuts the float ONNX file `network` where the build's device part starts and ends."""
    with needing_tools("Emulating a build from an ONNX file"):
        from edgerun.emulation.matching import cut_like_build
        from edgerun.onnx_graph.files import load_model

        device_part = cut_like_build(load_model(network), network, spec, settings)
    return Emulator(spec, Graph(device_part.SerializeToString(), threads=threads))

"""Loads the model to be split, with its settings, its preprocessing and some test inputs."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from onnx import ModelProto

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config
from edgerun.errors import ModelError
from edgerun.images import ImageSource
from edgerun.loading import ModelPlan, prepare_floats, read_source
from edgerun.onnx_graph.editing import state_kernel_shapes
from edgerun.onnx_graph.files import load_model
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.opsets import lower_opset, raise_opset
from edgerun.onnx_graph.protos import opset_of
from edgerun.onnx_graph.session import Graph
from edgerun.onnx_graph.simplifying import fix_shapes, refresh_shapes
from edgerun.preprocess.config import PreprocessConfig
from edgerun.tools.check.export import QUANTIZED
from edgerun.tools.check.outline import Outline
from edgerun.tools.scenes import draw_scene

_METIS_OPSETS = range(14, 18)


@dataclass(frozen=True)
class SourceNetwork:
    whole: Graph  # as the file has it, in float32
    network: Network
    config: Config
    # Both are None for a network whose input is not a picture.
    preprocessing: PreprocessConfig | None
    prepare: Callable[[ImageSource], Floats] | None
    assumed: Mapping[str, str]  # the conventions that the folder will state as settings
    probes: list[list[Array]]  # inputs to try it on


def load_source_network(
    path: Path, target: str, config: Mapping[str, Any] | None, labels: Any = None
) -> SourceNetwork:
    model = load_model(path)
    if any(QUANTIZED.find(Outline(model))):
        raise ModelError(
            f"{path} is already quantized, which is the compiler's job. {QUANTIZED.remedy}"
        )
    try:
        Graph(path, optimize=False)
    except ModelError as error:
        raise ModelError(f"{error} Run `edgerun fix` on it first.") from error
    spec, settings = read_source(path, device="cpu", config=config, labels=labels)
    plan = ModelPlan(spec, settings)
    if plan.feed.picture and not plan.preprocessing:  # a guess would be compiled into the chip
        raise ModelError(plan.why_no_pictures)
    if plan.feed.picture and len(spec.inputs) > 1:
        names = " and ".join(tensor.name for tensor in spec.inputs)
        raise ModelError(f"{path} takes {names}. To split it, export it with the picture alone.")
    whole = Graph(model.SerializeToString(), threads=0, optimize=False)
    _name_nodes_by_position(model)
    fixed = fix_shapes(model, [tensor.shape for tensor in spec.inputs])
    if target == "metis":
        fixed = _in_metis_opset(fixed)
    _name_nodes_by_position(fixed)
    state_kernel_shapes(fixed)

    random = np.random.default_rng(0)
    prepare, resolved = None, msgspec.structs.replace(settings.config, size=None)
    if plan.preprocessing:
        prepare, resolved = prepare_floats(path, config=config, labels=labels)
        noise = random.integers(0, 256, (64, 64, 3), np.uint8)
        noise[:8], noise[-8:] = 0, 255
        probes = [[prepare(image)] for image in (draw_scene(0).image, noise)]
    else:
        probes = [[random.random(t.shape, np.float32).astype(t.dtype) for t in spec.inputs]]
    return SourceNetwork(
        whole, Network(fixed), resolved, plan.preprocessing, prepare, settings.assumed, probes
    )


def _name_nodes_by_position(model: ModelProto) -> None:
    """Name unnamed nodes, since the compilers select nodes by name."""
    taken = {node.name for node in model.graph.node}
    for index, node in enumerate(model.graph.node):
        if not node.name:
            node.name = f"{node.op_type}_{index}"
            while node.name in taken:
                node.name += "_"


def _in_metis_opset(model: ModelProto) -> ModelProto:
    with suppress(ModelError):  # `check` reports an opset that stays
        if opset_of(model) < _METIS_OPSETS[0]:
            return raise_opset(model, _METIS_OPSETS[-1])
        if opset_of(model) > _METIS_OPSETS[-1]:
            lowered = copy.deepcopy(model)
            lower_opset(lowered, _METIS_OPSETS[-1])
            return refresh_shapes(lowered)
    return model

"""The model to be split: its network in one plain form, and how pictures become its input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from onnx import ModelProto, version_converter

from edgerun.core.arrays import Array, Floats
from edgerun.core.config import Config
from edgerun.decode.candidates import BOX_TASKS
from edgerun.errors import ModelError
from edgerun.images import ImageSource
from edgerun.loading import ModelPlan, prepare_floats, read_source
from edgerun.onnx_graph.files import fix_shapes, load_model
from edgerun.onnx_graph.network import Network
from edgerun.onnx_graph.session import Graph
from edgerun.preprocess.config import PreprocessConfig
from edgerun.tools.scenes import draw_scene

_METIS_OPSETS = range(14, 18)


@dataclass(frozen=True)
class SourceNetwork:
    whole: Graph  # as the file has it, in float32
    network: Network
    config: Config
    preprocessing: (
        PreprocessConfig | None
    )  # None, like `prepare`, for a network that takes no picture
    prepare: Callable[[ImageSource], Floats] | None
    assumed: Mapping[str, str]
    probes: list[list[Array]]  # inputs to try it on


def read_network(
    path: Path, target: str, config: Mapping[str, Any] | None, labels: Any = None
) -> SourceNetwork:
    model = load_model(path)
    try:
        Graph(path, optimize=False)
    except ModelError as error:
        raise ModelError(f"{error} Run `edgerun fix` on it first.") from error
    spec, settings = read_source(path, device="cpu", config=config, labels=labels)
    plan = ModelPlan(spec, settings)
    whole = Graph(model.SerializeToString(), threads=0, optimize=False)
    _name_nodes(model)
    fixed = fix_shapes(model, [tensor.shape for tensor in spec.inputs])
    if target == "metis":
        fixed = _in_metis_opset(fixed)
    _name_nodes(fixed)

    random = np.random.default_rng(0)
    prepare, settled = None, msgspec.structs.replace(settings.config, size=None)
    if plan.preprocessing:
        prepare, settled = prepare_floats(path, config=config, labels=labels)
        noise = random.integers(0, 256, (64, 64, 3), np.uint8)
        noise[:8], noise[-8:] = 0, 255
        probes = [[prepare(image)] for image in (draw_scene(0).image, noise)]
        if plan.decoder.task not in BOX_TASKS:  # which a quantized output could blur
            settled = msgspec.structs.replace(settled, task=plan.decoder.task)
    else:
        probes = [[random.random(t.shape, np.float32).astype(t.dtype) for t in spec.inputs]]
    assumed = {k: v for k, v in settings.assumed.items() if k in ("normalization", "size")}
    return SourceNetwork(
        whole, Network(fixed), settled, plan.preprocessing, prepare, assumed, probes
    )


def _name_nodes(model: ModelProto) -> None:
    """The compilers take nodes by name, and ONNX lets them have none."""
    taken = {node.name for node in model.graph.node}
    for index, node in enumerate(model.graph.node):
        if not node.name:
            node.name = f"{node.op_type}_{index}"
            while node.name in taken:
                node.name += "_"


def _in_metis_opset(model: ModelProto) -> ModelProto:
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset in _METIS_OPSETS:
        return model
    try:
        return version_converter.convert_version(model, _METIS_OPSETS[-1])
    except (RuntimeError, version_converter.ConvertError):
        return model  # `check` reports the opset

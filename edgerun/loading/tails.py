"""Gives a build the tail of its float network, where it has none or the user asks for that."""

import os
from dataclasses import replace
from pathlib import Path

from edgerun.core.addresses import refuse_address
from edgerun.core.config import Settings
from edgerun.core.limits import user_path
from edgerun.core.spec import ModelSpec
from edgerun.core.temporary import TemporaryFolder
from edgerun.decode.host_graph import why_graph_cannot_run
from edgerun.errors import ModelError, needing_tools
from edgerun.preprocess.preprocessors import TensorPreprocessor
from edgerun.vendors import vendor_of

TAIL_SOURCE = "tail source"  # the topic in `model.info`


def tail_network(tail: object) -> Path | None:
    """The file, if this value of `tail=` names one."""
    refuse_address(tail, "a mode or a file as tail=", ModelError)
    if isinstance(tail, os.PathLike) or (isinstance(tail, str) and tail.lower().endswith(".onnx")):
        return user_path(tail)
    return None


def supply_tail(
    spec: ModelSpec, settings: Settings, asked: Path | None, emulated: Path | None
) -> ModelSpec:
    """`asked` is the network from `tail=`, and `emulated` the one from `emulate=`."""
    if asked:
        if spec.split or spec.format == "onnx":
            raise ModelError(f"{spec.path} holds its own tail, so {asked} is not needed as tail=.")
        return _with_tail_of(asked, spec, settings)
    if spec.split or not (cause := why_graph_cannot_run(spec)):
        return spec
    # A stated head wins, so that an emulated run decodes as the board will.
    if settings.origins.get("head") not in (None, spec.metadata_origin):
        settings.inferred["postprocess graph"] = f"left out, as `head` is stated and {cause}"
        return replace(spec, postprocess_graph=None)
    if emulated:
        advice = f"that of {emulated.name}, as {cause}; on the device, pass that file as tail="
        settings.assume("postprocess graph", advice, warn=True)
        return _with_tail_of(emulated, spec, settings)
    return spec


def _with_tail_of(network: Path, spec: ModelSpec, settings: Settings) -> ModelSpec:
    feed = TensorPreprocessor(spec)
    inputs = [port.fixed_shape for port in feed.ports]
    if feed.picture and feed.picture.grid:  # without the padding of RGBX
        height, width, channels = feed.picture.grid
        inputs = [(1, channels, height, width)]
    frames = vendor_of(spec).emulated_outputs(spec)
    own_graph = None if why_graph_cannot_run(spec) else spec.postprocess_graph
    with needing_tools("Taking the tail from an ONNX file"):
        from edgerun.emulation.tail import cut_tail

        chip = replace(spec, outputs=frames, postprocess_graph=own_graph)
        graph = cut_tail(network, chip, inputs, settings)
    try:
        folder = spec.resources or TemporaryFolder(prefix="edgerun-")
        file = Path(folder.name, "source_tail.onnx")
        file.write_bytes(graph)
    except OSError as error:
        raise ModelError(
            f"Cannot store the tail of {network}: {error}. Set TMPDIR to a writable folder."
        ) from error
    settings.assumed[TAIL_SOURCE] = (
        f"{network.name} is the network that was compiled; only its shapes can be checked"
    )
    outputs = tuple(
        tensor.with_source(frame.source_shape, transposed=frame.transposed)
        for tensor, frame in zip(spec.outputs, frames, strict=True)
    )
    return replace(spec, outputs=outputs, postprocess_graph=file, resources=folder)

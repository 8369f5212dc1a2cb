"""Device bytes to device bytes, through the float network's device part."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import Settings
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.errors import DeviceError, ModelError, needing_tools
from edgerun.onnx_graph.session import Graph

_NOTABLE_SHARE = 0.01  # of one frame's values in one output
_NOTABLE_EXCESS = 0.05  # of the range: calibration trims the extremes of any sound build
_SATURATED_LOGIT = -5.0  # below it a sigmoid or softmax gives next to nothing either way


class Emulator:
    """`graph` takes and gives the tensors of `spec` in its order, in their source shapes."""

    device = "emulator"
    capacity = parallel = 1
    hung = 0

    def __init__(self, spec: ModelSpec, graph: Graph) -> None:
        found = [[port.fixed_shape for port in side] for side in (graph.inputs, graph.outputs)]
        wanted = [[t.source_shape for t in side] for side in (spec.fed_inputs, spec.outputs)]
        if found != wanted:
            raise ModelError(
                f"{graph.name} turns {found[0]} into {found[1]}, but {spec.path} describes "
                f"{wanted[0]} and {wanted[1]}. Pack the network again."
            )
        self.clipped = [0] * len(spec.outputs)  # values outside each output's range, so far
        self._inputs = [tensor.frame for tensor in spec.fed_inputs]
        self._outputs = [tensor.frame for tensor in spec.outputs]
        self._junk = [junk(tensor) for tensor in self._outputs]
        self._graph: Graph | None = graph
        self._sigmoids = spec.added_sigmoids
        self._warned: set[int] = set()
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        if (graph := self._graph) is None:
            raise DeviceError("The emulator is closed. Open the model again.")
        self._check(inputs)
        results = graph.run([t.read(data) for t, data in zip(self._inputs, inputs, strict=True)])
        return [self._to_device(index, values) for index, values in enumerate(results)]

    def acquire_free_devices(self) -> None:
        pass

    def close(self) -> None:
        self._graph = None

    def _check(self, inputs: Sequence[Array]) -> None:
        check_buffers(self._inputs, inputs)
        for tensor, buffer in zip(self._inputs, inputs, strict=True):
            if not _border_is_filled(tensor, buffer):
                raise DeviceError(
                    f"The border of input {tensor.name} holds other codes than {tensor.fill}, "
                    "and a chip would convolve them. Fill the padding with the zero point."
                )

    def _to_device(self, index: int, values: Array) -> Array:
        tensor = self._outputs[index]
        if index in self._sigmoids:
            values = 0.5 + 0.5 * np.tanh(values / 2)
        self._count_clipped(index, values)
        clean = np.empty(tensor.shape, tensor.dtype)
        tensor.write(values, clean)
        buffer = self._junk[index].copy()
        buffer[tensor.interior] = clean[tensor.interior]
        return buffer

    def _count_clipped(self, index: int, values: Array) -> None:
        tensor = self._outputs[index]
        if tensor.real_range is None:
            return
        low, high = tensor.real_range
        clipped, share = _clipping(tensor, values)
        with self._lock:
            self.clipped[index] += clipped
            if share < _NOTABLE_SHARE or index in self._warned:
                return
            self._warned.add(index)
        logging.getLogger("edgerun").warning(
            f"Emulator: {share:.0%} of output {index} {tensor.source_shape} clips. The network "
            f"gives {values.min():.3g} to {values.max():.3g}, and the build holds {low:.3g} to "
            f"{high:.3g}. Check that the build has these weights, was calibrated on such images, "
            "and that the settings mean, std and sigmoid are right."
        )


def _clipping(tensor: TensorSpec, values: Array) -> tuple[int, float]:
    """How many values lie outside their channel's range, and the share that does so notably."""
    if tensor.transposed and tensor.is_per_channel:
        values = np.moveaxis(values, 1, -1)
    scale, codes = np.asarray(tensor.scale), np.iinfo(tensor.dtype)
    low, high = (np.subtract(end, tensor.zero_point) * scale for end in (codes.min, codes.max))
    clipped = np.count_nonzero((values < low - scale / 2) | (values > high + scale / 2))
    excess = _NOTABLE_EXCESS * (high - low)
    floor = np.where(low > _SATURATED_LOGIT, low - excess, -np.inf)
    notable = np.count_nonzero((values < floor) | (values > high + excess))
    return int(clipped), int(notable) / values.size


def check_buffers(frames: Sequence[TensorSpec], buffers: Sequence[Array]) -> None:
    wanted = [f"{tensor.dtype} {tensor.shape}" for tensor in frames]
    given = [f"{buffer.dtype} {buffer.shape}" for buffer in buffers]
    if given != wanted:
        raise DeviceError(f"The build takes the buffers {wanted}, but got {given}.")


def _border_is_filled(tensor: TensorSpec, buffer: Array) -> bool:
    """Padded channels are multiplied by zero weights, so only the real ones are checked."""
    channel_axis = buffer.ndim - 1 if tensor.channels_last else 1
    real = buffer[(*[slice(None)] * channel_axis, tensor.interior[channel_axis])]
    for axis, inner in enumerate(tensor.interior):
        lines = np.moveaxis(real, axis, 0)
        edges = lines[: inner.start], lines[inner.stop :]
        if axis != channel_axis and any((edge != tensor.fill).any() for edge in edges):
            return False
    return True


def junk(tensor: TensorSpec) -> Array:
    """Random bytes for padding. A chip leaves it undefined, so reading it should fail here too."""
    return np.random.default_rng(0).integers(-128, 128, tensor.shape, np.int8).astype(tensor.dtype)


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

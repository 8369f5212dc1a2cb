"""What a family gets to look at when it is asked whether a model is one of its own."""

from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import Settings
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.decode.host_graph import HostGraph
from edgerun.onnx_graph.constants import ranked_classes
from edgerun.onnx_graph.session import Graph
from edgerun.preprocess.preprocessors import mask_index, takes_size


class ModelOutputs(HostGraph):
    """A model's outputs at both stages: the device's `tensors`, and the `source_tensors`.

    Attributes:
        input_size: The height and width of the picture that the network takes.
        may_replace_graph: Whether a kernel that reproduces the postprocess graph may run instead.
    """

    def __init__(
        self, spec: ModelSpec, input_size: tuple[int, int] | None, *, use_kernels: bool = True
    ) -> None:
        super().__init__(spec)
        self.takes_picture, self.input_size = input_size is not None, input_size or (0, 0)
        # A kernel is checked against the graph on quantized codes, which a float run has none of.
        self.may_replace_graph = self.has_graph and use_kernels and not spec.runs_in_float

    @property
    def raw_heads(self) -> tuple[TensorSpec, ...]:
        """The device's tensors, unless a graph or the runtime's NMS already interprets them."""
        return () if self.has_graph or self.nms else self.tensors

    @property
    def is_bare(self) -> bool:
        """Whether the source outputs are quantized device tensors, with no graph after them."""
        return not (self.has_graph or self.spec.runs_in_float)

    @cached_property
    def source_tensors(self) -> tuple[TensorSpec, ...]:
        """The source model's outputs, which a decoder gets unless it `reads_codes`."""
        shapes = [tuple(size or 1 for size in port.shape) for port in self.ports]
        return tuple(
            TensorSpec(port.name, shape, port.dtype, shape, channels_last=False)
            for port, shape in zip(self.ports, shapes, strict=True)
        )

    @cached_property
    def sample(self) -> list[Array]:
        """The source model's outputs for a noise image.

        Their values tell scores from coordinates.
        """
        random = np.random.default_rng(0)
        if not self.spec.runs_in_float:
            return self.run([random_codes(tensor, random) for tensor in self.tensors])
        noise = [random_codes(tensor, random) for tensor in self.spec.inputs]
        if takes_size(self.spec.inputs):
            noise[1][:] = self.input_size[::-1]
        elif (mask := mask_index(self.spec.inputs)) is not None:
            noise[mask][:] = 1  # no pixel is padding
        return self.run(Graph(self.spec.program, threads=0).run(noise))

    def holds_probabilities(self, index: int) -> bool:
        """Of a raw head: by its quantization range or, in floats, by its values for noise."""
        if not self.spec.runs_in_float:
            return self.tensors[index].holds_probabilities
        return bool(((self.sample[index] >= 0) & (self.sample[index] <= 1)).all())

    def ranked_classes(self) -> int | None:
        """The number of classes, if the graph ends in a top-k that reveals it."""
        return ranked_classes(self.spec.postprocess_graph or self.spec.program)

    def describe_changed_shape(self, values: Sequence[Array]) -> str | None:
        """The first source output, if any, whose size has turned out to depend on the picture."""
        for tensor, output in zip(self.source_tensors, values, strict=True):
            if output.shape != tensor.shape:
                return (
                    f"Output {tensor.name} is {output.shape} for this frame, but was "
                    f"{tensor.shape} as the model loaded"
                )
        return None

    def is_stated(self, settings: Settings, name: str) -> bool:
        """Whether the user gave a setting. A file's own metadata may be stale or irrelevant."""
        return settings.origins.get(name) not in (None, self.spec.metadata_origin)

    def drop_session(self) -> None:
        """Free the graph's memory. It is opened again if `run` needs it."""
        self.__dict__.pop("graph", None)
        self.__dict__.pop("sample", None)


def pass_on(settings: Settings, **values: object) -> None:
    """Keep what only a float model's values reveal, so that `split` writes it down for a build."""
    settings.config = msgspec.structs.replace(settings.config, **values)


def random_codes(tensor: TensorSpec, random: np.random.Generator) -> Array:
    if not tensor.is_quantized:
        return random.random(tensor.shape, np.float32).astype(tensor.dtype)
    codes = np.iinfo(tensor.dtype)
    return random.integers(codes.min, codes.max, tensor.shape, tensor.dtype, endpoint=True)

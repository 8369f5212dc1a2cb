"""What a model does with a frame's outputs."""

from collections.abc import Sequence
from typing import Any, Protocol

from edgerun.core.arrays import Array
from edgerun.core.config import Config, Task
from edgerun.core.geometry import Geometry
from edgerun.core.options import Options


class Decoder(Protocol):
    task: Task
    family: str | None
    classes: int
    preprocess_defaults: (
        Config  # how such networks take their pictures, where nothing says otherwise
    )

    def decode(
        self, buffers: Sequence[Array], geometry: Geometry, options: Options
    ) -> dict[str, Any]:
        """A result's columns, which share no memory with `buffers`."""

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        """The source model's outputs."""


class PlainTensors:
    """Any other network. It gives its outputs, and claims nothing about them."""

    task: Task = "tensors"
    family: str | None = None
    classes = 0
    preprocess_defaults = Config()

    def decode(
        self, buffers: Sequence[Array], geometry: Geometry, options: Options
    ) -> dict[str, Any]:
        return {}

    def outputs(self, buffers: Sequence[Array]) -> list[Array]:
        return list(buffers)

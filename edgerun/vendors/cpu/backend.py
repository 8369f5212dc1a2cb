"""A float ONNX file on the CPU, through onnxruntime."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from edgerun.core.arrays import Array
from edgerun.core.spec import ModelSpec
from edgerun.errors import DeviceError
from edgerun.onnx_graph.session import Graph
from edgerun.vendors.backend import DeviceOptions, Threads, parse_device_options


class CpuOptions(DeviceOptions):
    threads: Threads = 0


class CpuBackend:
    """Takes tensors of any shape that the graph accepts, and gives floats as float32."""

    device = "cpu"
    hung = 0

    def __init__(self, spec: ModelSpec, options: Mapping[str, Any]) -> None:
        threads = parse_device_options(options, CpuOptions).threads
        # A session held to a few threads leaves the other cores to other frames.
        self.capacity = self.parallel = max((os.cpu_count() or 1) // threads, 1) if threads else 1
        self._graph: Graph | None = Graph(spec.program, threads=threads)

    @property
    def graph(self) -> Graph:
        if (graph := self._graph) is None:
            raise DeviceError("The model is closed. Open a new Model to run more frames.")
        return graph

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        return self.graph.run(inputs)

    def acquire_free_devices(self) -> None:
        pass

    def close(self) -> None:
        self._graph = None  # a running frame keeps the session until it ends

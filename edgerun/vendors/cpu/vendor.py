"""The host's own processor: float ONNX files through onnxruntime, and a few of them by name."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgerun.core.arrays import Array
from edgerun.core.spec import HOST_FORMATS, ModelSpec
from edgerun.errors import CLOSED, DeviceError
from edgerun.onnx_graph.session import Graph
from edgerun.vendors.backend import Backend, DeviceOptions, Threads, parse_device_options
from edgerun.vendors.cpu.onnx_file import read_onnx
from edgerun.vendors.repository import Download, ModelRepository
from edgerun.vendors.vendor import OpenRequest, Vendor

_YOLOV5 = "https://github.com/ultralytics/yolov5/releases/download/v7.0"
_ULTRALYTICS = "https://github.com/ultralytics/assets/releases/download"
_YOLOX = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"
_YOLOV5_LICENCE = "AGPL-3.0 (GPL-3.0 at release v7.0)"

_DOWNLOADS = {
    "yolov5n": Download(
        f"{_YOLOV5}/yolov5n.onnx",
        "04f0e55c26f58d17145b36045780fe1250d5bd2187543e11568e5141d05b3262",
        _YOLOV5_LICENCE,
    ),
    "yolov5s": Download(
        f"{_YOLOV5}/yolov5s.onnx",
        "8bc25a47abdbe2fd23e30eb948746bf856b031ea3cc815166687f52db9f8c659",
        _YOLOV5_LICENCE,
    ),
    "yolov8n": Download(
        f"{_ULTRALYTICS}/v8.4.0/yolov8n.onnx",
        "b2bc52f40e8e1c532427d5bde3575a5d5b571b739fab2c6df443733ed1589cbd",
        "AGPL-3.0",
    ),
    "yolo11n": Download(
        f"{_ULTRALYTICS}/v8.3.0/yolo11n.onnx",
        "634279b40c07c6391472c51ad45b81ebc48706a9a1fe72dd3396322acd0c053b",
        "AGPL-3.0",
    ),
    "yolox_nano": Download(
        f"{_YOLOX}/yolox_nano.onnx",
        "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
        "Apache-2.0",
    ),
}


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
            raise DeviceError(CLOSED)
        return graph

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        return self.graph.run(inputs)

    def acquire_free_devices(self) -> None:
        pass

    def close(self) -> None:
        self._graph = None  # a running frame keeps the session until it ends


def _names_of(path: Path) -> list[str]:
    return [path.stem] if path.suffix.lower() == ".onnx" and path.is_file() else []


REPOSITORY = ModelRepository(
    device="cpu",
    is_fitted=lambda: True,
    names_of=_names_of,
    how_to_get="Put {name}.onnx in one of those folders, or pass the model's path.",
    downloads=_DOWNLOADS,
)


class Cpu(Vendor):
    name = "cpu"
    formats = HOST_FORMATS
    suffixes = (".onnx",)
    options = CpuOptions
    repository = REPOSITORY
    is_accelerator = False

    def read(
        self, path: Path, options: Mapping[str, Any], size: tuple[int, int] | None
    ) -> ModelSpec:
        return read_onnx(path, size)

    def find_builds(self, folder: Path) -> dict[Path, Path]:
        return {}  # a split folder's ONNX files are its own parts

    def open(self, spec: ModelSpec, request: OpenRequest) -> Backend:
        return CpuBackend(spec, request.options)


VENDOR = Cpu()

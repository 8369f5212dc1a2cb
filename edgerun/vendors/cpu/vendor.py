"""The host's own processor."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgerun.core.spec import HOST_FORMATS, ModelSpec
from edgerun.vendors.backend import Backend
from edgerun.vendors.cpu.backend import CpuBackend, CpuOptions
from edgerun.vendors.cpu.onnx_file import read_onnx
from edgerun.vendors.cpu.zoo import REPOSITORY
from edgerun.vendors.vendor import OpenRequest, Vendor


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

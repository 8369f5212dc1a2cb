"""What tells one model from another in a recording."""

import hashlib
import platform
import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from edgerun.core.options import Options
from edgerun.core.spec import ModelSpec
from edgerun.errors import ModelError
from edgerun.runtime.recording.format import Session, layouts

_PACKAGES = (
    "edgerun",
    "numpy",
    "numba",
    "cv2",
    "PIL",
    "onnxruntime",
    "hailo_platform",
    "axelera.runtime",
)
_BLOBS = (".bin", ".elf")  # the weights and kernels beside a program that is only a JSON index


def describe_session(
    spec: ModelSpec, options: Options, device: str, arguments: Mapping[str, Any]
) -> Session:
    """`options` are those that the model opened with."""
    versions = {
        name: str(getattr(sys.modules[name], "__version__", "unknown"))
        for name in _PACKAGES
        if sys.modules.get(name)
    }
    return Session(
        model=spec.path.name,
        sha256=model_hash(spec),
        format=spec.format,
        device=device,
        output_names=tuple(tensor.name for tensor in spec.outputs),
        inputs=layouts([tensor.frame for tensor in spec.fed_inputs]),
        outputs=layouts([tensor.frame for tensor in spec.outputs]),
        arguments=msgspec.to_builtins(arguments, enc_hook=str),
        thresholds=(options.conf, options.iou) if _freezes_thresholds(spec) else None,
        versions={**versions, "python": platform.python_version(), "machine": platform.machine()},
    )


def model_hash(spec: ModelSpec) -> str:
    """Of what the device runs. Labels and settings may change, and so may the files' names."""
    files, digest = [spec.program], hashlib.sha256()
    if spec.program.suffix == ".json":
        beside = sorted(spec.program.parent.glob("[!.]*"))
        files += [path for path in beside if path.suffix in _BLOBS]
    if not spec.program.exists():  # a manifest alone can be emulated
        files = [spec.path] if spec.path.is_file() else []
    try:
        for path in files:
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return digest.hexdigest()


def _freezes_thresholds(spec: ModelSpec) -> bool:
    nms = spec.nms
    return nms is not None and nms.layout != "boxes_only" and nms.score_threshold is not None

"""What tells one model from another in a recording."""

import platform
import sys
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from edgerun.core.options import Options
from edgerun.core.spec import ModelSpec
from edgerun.runtime.recording.format import Session, layouts
from edgerun.vendors.hashing import hash_files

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
        runtime_facts=dict(spec.runtime_facts),
    )


def model_hash(spec: ModelSpec) -> str:
    """Of what the device runs. Labels and settings may change, and so may the files' names."""
    program = spec.program if spec.program.exists() else spec.path  # a lone manifest is emulated
    files = [file for file in (program, spec.preprocess_graph) if file and file.is_file()]
    if spec.program == spec.path:
        return hash_files(*files)
    # A build's scales are not in its program, and with others the same codes mean other values.
    tensors = (*spec.inputs, *spec.outputs)
    numbers = [np.ravel(part) for t in tensors for part in (t.padding, t.scale, t.zero_point)]
    return hash_files(*files, extra=np.concatenate(numbers).astype("<f8").tobytes())


def _freezes_thresholds(spec: ModelSpec) -> bool:
    nms = spec.nms
    return nms is not None and nms.layout != "boxes_only" and nms.score_threshold is not None

"""What a benchmark ran on and with: enough to repeat it, and nothing that is private."""

import os
import platform
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from edgerun.model import Model
from edgerun.runtime.recording.format import model_hash
from edgerun.tools.bench.report import Provenance
from edgerun.tools.doctor.child import all_diagnoses
from edgerun.tools.doctor.examination import without_user
from edgerun.tools.doctor.packages import opencv_version
from edgerun.vendors import machine, vendor_of
from edgerun.vendors.axelera import faults
from edgerun.vendors.backend import parse_device_options
from edgerun.vendors.diagnoses import Facts

_MODULES = {"numpy": "numpy", "numba": "numba", "onnxruntime": "onnxruntime", "pyav": "av"}
_BINDINGS: dict[str, Callable[[], str | None]] = {
    "axelera": faults.runtime_version,
    "hailo": lambda: str(sys.modules["hailo_platform"].__version__),
}


def describe(model: Model, inputs: Mapping[str, Any]) -> Provenance:
    """`inputs` are the settings that concern the frames, such as a region."""
    return Provenance(
        sha256=model_hash(model._inference.plan.spec),
        system={**machine.describe_system(), **machine.describe_processor()},
        versions=_versions(model),
        settings=msgspec.to_builtins({**_settings(model), "input": dict(inputs)}),
    )


def publishable(path: object) -> str:
    """A path without home folders and the user's name."""
    text = str(path)
    return without_user(text) if re.search(r"[/\\]", text) else text


def _versions(model: Model) -> dict[str, str | None]:
    """Read from the modules, since a system's packages may have no package metadata."""
    versions = {
        "edgerun": version("edgerun"),
        "python": platform.python_version(),
        "opencv": opencv_version(),
        **{name: import_module(module).__version__ for name, module in _MODULES.items()},
    }
    vendor = model.device.partition(":")[0]
    if vendor in _BINDINGS:
        versions |= all_diagnoses()[vendor].versions(Facts(version=_BINDINGS[vendor]()))
    return versions


def _settings(model: Model) -> dict[str, Any]:
    """As they are in force, so a default that changes shows in a comparison."""
    plan, opened, info = model._inference.plan, model._arguments, model.info
    config = msgspec.structs.asdict(plan.settings.config)
    del config["labels"]  # labels do not affect speed, and may be confidential
    if config["prompts"]:
        config["prompts"] = publishable(config["prompts"])
    decoder = opened["decoder"]
    return {
        "format": info.format,
        "task": info.task,
        "head": info.head,
        "tail": info.tail,
        "tail_from": _file_name(opened["tail"]),
        "emulate": _file_name(opened["emulate"]) or opened["emulate"],
        "decoder": decoder and getattr(decoder, "__qualname__", type(decoder).__qualname__),
        "labels": len(info.labels),
        "timeout": opened["timeout"],
        "options": model._options,
        "preprocessing": plan.preprocessing and asdict(plan.preprocessing),
        "config": {name: value for name, value in config.items() if value is not None},
        "device_options": parse_device_options(
            opened["device_options"] or {}, vendor_of(plan.spec).options
        ),
    }


def _file_name(argument: object) -> str | None:
    return Path(argument).name if isinstance(argument, os.PathLike) else None

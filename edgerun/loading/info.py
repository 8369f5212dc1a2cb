"""What was loaded, inferred and assumed: `model.info` and `edgerun inspect`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from edgerun.core.spec import NmsSpec, Port, TensorSpec


@dataclass(frozen=True)
class ModelInfo:
    path: Path
    format: str
    inputs: tuple[TensorSpec, ...]  # the device's, in the runtime's order
    outputs: tuple[TensorSpec, ...]
    source_inputs: tuple[Port, ...] = ()  # what `model.run` takes
    source_outputs: tuple[Port, ...] = ()  # what `model.run` returns
    task: str | None = None
    head: str | None = None
    tail: str | None = None  # what follows the device: "kernel", "onnx" or "none"
    labels: tuple[str, ...] = ()
    given: Mapping[str, str] = field(default_factory=dict)  # setting -> who gave it
    inferred: Mapping[str, str] = field(default_factory=dict)  # topic -> what, and from what
    assumed: Mapping[str, str] = field(default_factory=dict)  # topic -> what, and how to change it
    hef: Any = None  # details["hef"], under the name that programs know it by
    nms: NmsSpec | None = None
    details: Mapping[str, Any] = field(default_factory=dict)  # see `ModelSpec.details`

    def __post_init__(self) -> None:
        object.__setattr__(self, "hef", self.details.get("hef", self.hef))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "path": str(self.path),
            "format": self.format,
            "task": self.task,
            "head": self.head,
            "tail": self.tail,
            "inputs": list(map(describe_tensor, self.inputs)),
            "outputs": list(map(describe_tensor, self.outputs)),
            "source_inputs": list(map(_describe_port, self.source_inputs)),
            "source_outputs": list(map(_describe_port, self.source_outputs)),
            "labels": list(self.labels),
            "given": dict(self.given),
            "inferred": dict(self.inferred),
            "assumed": dict(self.assumed),
            **{key: asdict(facts) for key, facts in self.details.items()},
            "hef": self.hef and asdict(self.hef),
            "nms": self.nms and _describe_nms(self.nms),
        }


def describe_tensor(tensor: TensorSpec) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "shape": list(tensor.shape),
        "dtype": tensor.dtype.name,
        "padding": [list(pair) for pair in tensor.padding],
        "scale": tensor.scale,
        "zero_point": tensor.zero_point,
    }


def _describe_nms(nms: NmsSpec) -> dict[str, Any]:
    return {**asdict(nms), "heads": list(map(describe_tensor, nms.heads))}


def _describe_port(port: Port) -> dict[str, Any]:
    return {"name": port.name, "shape": list(port.shape), "dtype": port.dtype.name}

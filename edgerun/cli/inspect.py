"""`edgerun inspect`"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import click
import numpy as np

from edgerun.cli.display import print_json, print_table, print_title, shape_text
from edgerun.cli.flags import decoder_flag, device_option_flag, json_flag, setting_flags
from edgerun.core.config import TASKS_WITH_BOXES
from edgerun.core.spec import Port, TensorSpec
from edgerun.errors import ModelError
from edgerun.loading import ModelPlan, read_source
from edgerun.loading.info import ModelInfo
from edgerun.loading.tails import tail_network
from edgerun.preprocess.preprocessors import source_ports
from edgerun.results.result import Result
from edgerun.tracking.tracker import Tracker

_LABELS_SHOWN = 8


@click.command()
@click.argument("source", metavar="MODEL")
@json_flag
@click.option("--compile-kernels", "warm", is_flag=True, help="Also fill the kernel cache for it.")
@setting_flags
@decoder_flag
@click.option(
    "--tail",
    metavar="[auto|onnx|kernel|FLOAT.onnx]",
    default="auto",
    help="Show the model as predict would run it with this tail.",
)
@device_option_flag
def inspect(source: str, as_json: bool, warm: bool, decoder: Any, tail: Any, **flags: Any) -> None:
    """Show MODEL's tensors, and what edgerun makes of them. Needs no device."""
    spec, settings = read_source(source, tail=tail, **flags)
    problem = None
    try:
        plan = ModelPlan(spec, settings, "auto" if tail_network(tail) else tail, decoder=decoder)
        info = plan.info()
        if warm:
            plan.compile_kernels()
            _compile_for_results(plan.decoder.task)
    except ModelError as error:  # the device's tensors are still worth seeing
        ports = () if spec.preprocess_graph else source_ports(spec)
        tensors = spec.inputs, spec.outputs, ports
        info = ModelInfo(spec.path, spec.format, *tensors, nms=spec.nms, details=spec.details)
        problem = error
    finally:
        spec.release()
    if as_json:
        print_json({**info.to_dict(), "problem": problem and str(problem)})
    else:
        _print_info(info)
    if problem:
        raise problem


def _compile_for_results(task: str) -> None:
    """Tracking and drawing masks have kernels too, which are otherwise compiled at first use."""
    row: dict[str, Any] = {"scores": [1], "class_ids": [0], "boxes": [[0, 0, 8, 8]]}
    if task in TASKS_WITH_BOXES:
        Tracker().update(Result.from_arrays((8, 8), **row))
    if task == "segment":
        result = Result.from_arrays((8, 8), masks=np.ones((1, 8, 8), bool), **row)
        result.draw(np.zeros((8, 8, 3), np.uint8))


def _print_info(info: ModelInfo) -> None:
    print_title(info.path)
    names = ", ".join(info.labels[:_LABELS_SHOWN]) + ", ..." * (len(info.labels) > _LABELS_SHOWN)
    facts = {"format": info.format, "task": info.task, "head": info.head, "tail": info.tail}
    for details in info.details.values():
        facts |= _labelled(details)
    if (nms := info.nms) and nms.score_threshold is not None:
        facts["compiled nms"] = f"conf {nms.score_threshold:.3g}, iou {nms.iou_threshold:.3g}"
    print_table([row for row in {**facts, "labels": names}.items() if row[1]])
    _print_ports("Float inputs, as model.run takes them", info.source_inputs)
    if info.format != "onnx":
        _print_tensors("Device inputs", info.inputs)
        _print_tensors("Device outputs", info.outputs)
    if info.nms and info.nms.heads:
        _print_tensors("Heads hidden behind the NMS", info.nms.heads)
    _print_ports("Float outputs, as model.run returns them", info.source_outputs)
    inferred = dict(info.inferred)
    refusal = inferred.pop("pictures", None)
    for title, notes in (
        ("Given", info.given),
        ("Inferred", inferred),
        ("Assumed", info.assumed),
        ("Refused", {"pictures": refusal} if refusal else {}),
    ):
        _print_notes(title, notes)


def _labelled(details: Any) -> dict[str, str]:
    """The rows for one of `ModelSpec.details`."""
    return {
        label: str(value)
        for field in dataclasses.fields(details)
        if (label := field.metadata.get("label", field.name.replace("_", " ")))
        and (value := getattr(details, field.name)) is not None
    }


def _print_ports(title: str, ports: Sequence[Port]) -> None:
    if ports:
        print_title(title)
        print_table([(port.name, shape_text(port.shape), port.dtype) for port in ports])


def _print_tensors(title: str, tensors: Sequence[TensorSpec]) -> None:
    print_title(title)
    rows = [
        (
            tensor.name,
            shape_text(tensor.shape),
            tensor.dtype,
            _number_text(tensor.scale),
            _number_text(tensor.zero_point),
            " ".join(f"{before}+{after}" for before, after in tensor.padding),
            shape_text(tensor.source_shape)
            if tensor.replica_of is None
            else f"a copy of input {tensor.replica_of}",
        )
        for tensor in tensors
    ]
    print_table(rows, header=("name", "shape", "type", "scale", "zero point", "padding", "holds"))


def _number_text(value: float | tuple[float, ...]) -> str:
    if isinstance(value, tuple):
        return f"{min(value):.3g} to {max(value):.3g} by channel"
    return f"{value:.6g}"


def _print_notes(title: str, notes: Mapping[str, str]) -> None:
    if notes:
        print_title(title)
        print_table(
            ("" if number else topic, line)
            for topic, text in notes.items()
            for number, line in enumerate(text.split("\n"))
        )

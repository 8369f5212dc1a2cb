"""Chooses the decoder, once, at load."""

import itertools
from dataclasses import dataclass
from typing import Literal

from edgerun.core.config import Settings
from edgerun.decode import anchor_based, decoded, pictures, readings, vectors
from edgerun.decode.candidates import BOX_TASKS, Head
from edgerun.decode.checking import reproduces
from edgerun.decode.decoder import Decoder, PlainTensors
from edgerun.decode.detector import Detector
from edgerun.decode.host_graph import HostGraph
from edgerun.vendors.hailo import nms_decoder as runtime_nms

TailMode = Literal["auto", "onnx"]
_MAX_GUESSES = 1000


@dataclass(frozen=True)
class Decoding:
    decoder: Decoder
    reads_codes: bool = False  # the decoder takes the device's buffers, and not the tail's floats


def recognise(
    tail: HostGraph, input_size: tuple[int, int] | None, mode: TailMode, settings: Settings
) -> Decoding:
    """`input_size` is that of the picture, or `None` for a network that takes no picture."""
    task = settings.config.task
    if input_size is None or task == "tensors":
        return Decoding(PlainTensors())
    if task in (None, *BOX_TASKS):
        if head := _head_on_codes(tail, input_size, mode, settings):
            return Decoding(Detector(head), reads_codes=True)
        if head := decoded.recognise(tail, input_size, settings):
            settings.inferred["head"] = f"{head}, from the output's shape and its values for noise"
            return Decoding(Detector(head))
    for family, tasks in (
        (vectors, ("classify", "embed")),
        (pictures, ("image", "depth", "semantic")),
    ):
        if task in (None, *tasks) and (decoder := family.recognise(tail, input_size, settings)):
            return Decoding(decoder)
    settings.inferred["task"] = "the outputs fit no known head, so they are given as they are"
    return Decoding(PlainTensors())


def _head_on_codes(
    tail: HostGraph, input_size: tuple[int, int], mode: TailMode, settings: Settings
) -> Head | None:
    if tail.nms:
        return runtime_nms.read_from_spec(tail.nms, tail.tensors, input_size, settings)
    if tail.has_graph:
        return _learn_from_graph(tail, input_size, settings) if mode == "auto" else None
    head: Head | None = None
    if settings.config.head in (None, "yolov5"):
        head = anchor_based.read_from_shapes(tail.tensors, input_size, settings)
    if head := head or readings.read_from_shapes(tail.tensors, input_size, settings):
        settings.inferred["head"] = f"{head}, from the outputs' shapes and ranges"
    return head


def _learn_from_graph(
    tail: HostGraph, input_size: tuple[int, int], settings: Settings
) -> Head | None:
    learned = anchor_based.learn_from_graph(tail, input_size)
    guesses = itertools.islice(readings.guesses_for_graph(tail, input_size), _MAX_GUESSES)
    for head in itertools.chain([learned] if learned else [], guesses):
        if reproduces(head, tail):
            settings.inferred["head"] = f"{head}; learned from the graph and checked against it"
            tail.drop_session()
            return head
    return None

"""What is fed to the model. All of it is made before the clock starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.spec import Port
from edgerun.errors import InputError
from edgerun.images import load_bgr, load_image
from edgerun.model import Model
from edgerun.runtime.stats import STAGES
from edgerun.tools.scenes import draw_scene

MAX_PICTURES = 16  # decoded, they all stay in memory
_SCENES = 4
_SCENE_SIZE = (1920, 1080)


@dataclass(frozen=True)
class Workload:
    description: str
    run: Callable[[int], Mapping[str, float]]  # a frame's number -> its stages' milliseconds
    device_inputs: Callable[[], Sequence[Array]]  # new buffers for the backend
    notes: tuple[str, ...]
    pictures: Sequence[Array] = ()  # none for a network that takes tensors


def choose_workload(model: Model, paths: Sequence[Path], size: tuple[int, int] | None) -> Workload:
    """`size` is a width and a height."""
    pipeline = model._pipeline
    if reason := pipeline.plan.why_no_pictures:
        if paths or size:
            raise InputError(f"{reason} Leave out IMAGES and --size to time model.run.")
        return _tensors(model)
    notes = []
    if paths:
        pictures = [_resized(load_bgr(path), size) for path in paths[:MAX_PICTURES]]
        if len(paths) > MAX_PICTURES:
            notes.append(f"Only the first {MAX_PICTURES} of the {len(paths)} pictures were used.")
    else:
        scenes = (draw_scene(seed, *_SCENE_SIZE).image for seed in range(_SCENES))
        pictures = [_resized(scene, size) for scene in scenes]
        notes.append("Real pictures give a truer postprocess time than drawn scenes: pass IMAGES.")
    sizes = {f"{picture.shape[1]}x{picture.shape[0]}" for picture in pictures}
    kind = ("picture" if paths else "drawn scene") + "s" * (len(pictures) > 1)

    def run(number: int) -> Mapping[str, float]:
        timing = model.predict(pictures[number % len(pictures)]).timing
        return {stage: timing[stage] for stage in STAGES}

    return Workload(
        f"{len(pictures)} {kind} of {sizes.pop() if len(sizes) == 1 else f'{len(sizes)} sizes'}",
        run,
        lambda: pipeline.feed(load_image(pictures[0]))[0],
        tuple(notes),
        pictures,
    )


def _resized(picture: Array, size: tuple[int, int] | None) -> Array:
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA) if size else picture


def _tensors(model: Model) -> Workload:
    ports = model.info.source_inputs
    tensors = list(map(_made_up, ports))

    def run(_: int) -> Mapping[str, float]:
        model.run(*tensors)
        return {}

    notes = [
        f"Timed through model.run, which has no stages. {model._pipeline.plan.why_no_pictures}"
    ]
    if any(None in port.shape for port in ports):
        notes.append("Open axes were given a length of 1.")
    return Workload(
        f"made-up tensors of {', '.join(str(tensor.shape) for tensor in tensors)}",
        run,
        lambda: model._pipeline.plan.feed(tensors),
        tuple(notes),
    )


def _made_up(port: Port) -> Array:
    """Floats from 0 to 1. Whole numbers are 0, which is a valid index."""
    shape = tuple(size or 1 for size in port.shape)
    if port.dtype.kind != "f":
        return np.zeros(shape, port.dtype)
    return np.random.default_rng(0).random(shape, np.float32).astype(port.dtype)

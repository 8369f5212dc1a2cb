"""Measures every picture, then looks for a cause on the worst few."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.config import TASKS_WITH_BOXES
from edgerun.core.saving import check_output
from edgerun.errors import InputError, ModelError
from edgerun.images import load_bgr, save_image
from edgerun.model import Model
from edgerun.runtime.recording.replay import Replay
from edgerun.tools.compare.anchors import wrong_anchors
from edgerun.tools.compare.calibration import heavy_clipping, poor_calibration
from edgerun.tools.compare.feeding import feeding_faults
from edgerun.tools.compare.measures import Agreement, decibels, energy
from edgerun.tools.compare.sides import Answer, Build, Sample, has_only_regions, recorded_samples
from edgerun.tools.compare.sigmoids import device_sigmoid_faults, host_sigmoid_fault
from edgerun.tools.compare.simulation import clipped_share
from edgerun.tools.compare.trial import Bench, Cause, ComparedImage, Trial

WORST_FRAMES = 4
_BROKEN_SNR = 6.0  # dB beyond the build's own rounding; such an output is wrong even if boxes agree

Verdict = Literal["sound", "explained", "unexplained", "inconclusive"]
_BANNER = 40  # pixels
_MIN_WIDTH = 420  # for the longest title
_GAP = 6


@dataclass(frozen=True)
class Output:
    name: str
    shape: tuple[int, ...]
    snr_db: float
    clipped: float  # the share of the float network's values outside the output's range


@dataclass(frozen=True)
class Report:
    device: str
    task: str
    images: int
    outputs: list[Output]
    agreement: dict[str, float | None]
    verdict: Verdict
    cause: Cause | None
    worst: list[str]
    pictures: list[str]
    notes: list[str]


def compare(
    model: Model,
    network: Path,
    images: Iterable[Path] | None = None,
    *,
    float_config: Mapping[str, Any] | None = None,
    save: Path | None = None,
    overwrite: bool = False,
) -> Report:
    """With no `images`, a replaying model is compared on all that it has recorded."""
    if save:  # which frames are the worst, and so their names, is known only at the end
        for path in sorted(save.glob(f"worst-[1-{WORST_FRAMES}]-*.png")):
            check_output(path, overwrite)
    inference, of_regions = model._inference, False
    samples: Iterable[Sample] = (Sample(path, load_bgr(path)) for path in images or ())
    if images is None and isinstance(inference, Replay):
        samples, of_regions = (
            recorded_samples(inference, model._options),
            has_only_regions(inference),
        )
    bench = Bench(Build(model, of_regions=of_regions), network, float_config or {})
    outputs, total, worst = _measure(bench, samples)
    trial = Trial(bench, worst)
    cause = _find_cause(trial, disagrees=total.distance > 1)
    return Report(
        device=model.device,
        task=total.task,
        images=total.frames,
        outputs=outputs,
        agreement=total.figures(),
        verdict="explained" if cause else _verdict(trial, total),
        cause=cause,
        worst=[str(frame.path) for frame in worst],
        pictures=_save(bench, worst, save, overwrite) if save else [],
        notes=_notes(bench, worst),
    )


def _measure(
    bench: Bench, samples: Iterable[Sample]
) -> tuple[list[Output], Agreement, list[ComparedImage]]:
    tensors = bench.simulated.tensors[: bench.simulated.visible] if bench.simulated else ()
    sums = np.zeros((len(tensors), 3))  # signal, noise and clipped share
    total = Agreement(bench.plan.decoder.task, bench.options.conf)
    worst: list[tuple[float, ComparedImage]] = []
    for sample in samples:
        path, frame = sample.path, bench.frame(sample)
        if frame.expected.error:
            raise ModelError(f"The float network itself fails on {path}: {frame.expected.error}")
        sides = zip(sums, tensors, frame.expected.tensors, frame.actual.tensors, strict=True)
        for row, tensor, expected, actual in sides:
            row += energy(expected), energy(actual - expected), clipped_share(tensor, expected)
        own = Agreement(total.task, total.conf)
        for tally in total, own:
            tally.add(frame.expected, frame.actual)
        worst = sorted([*worst, (own.distance, frame)], key=lambda pair: -pair[0])[:WORST_FRAMES]
    if not worst:
        raise InputError("There are no images to compare on. Give some that the model will see.")
    outputs = [
        Output(t.name, t.source_shape, round(decibels(signal, noise), 1), clipped / total.frames)
        for t, (signal, noise, clipped) in zip(tensors, sums.tolist(), strict=True)
    ]
    return outputs, total, [frame for _, frame in worst]


def _find_cause(trial: Trial, *, disagrees: bool) -> Cause | None:
    """Try the faults that change the device's tensors, then those in decoding them."""
    if disagrees or trial.has_tensors:
        guesses = chain(feeding_faults(trial), device_sigmoid_faults(trial))
        found = [(trial.error(guess), cause) for cause, guess in guesses if trial.explains(guess)]
        if found:
            return min(found, key=lambda pair: pair[0])[1]
    if trial.has_tensors and not trial.fits(trial.faithful):
        return None
    if not disagrees:
        return wrong_anchors(trial) or heavy_clipping(trial)  # results can agree despite these
    return (
        host_sigmoid_fault(trial)
        or wrong_anchors(trial)
        or poor_calibration(trial)
        or heavy_clipping(trial)
    )


def _verdict(trial: Trial, total: Agreement) -> Verdict:
    if total.distance > 1 or (trial.has_tensors and trial.worst_snr(trial.faithful) < _BROKEN_SNR):
        return "unexplained"
    return "inconclusive" if total.task in TASKS_WITH_BOXES and not total.matched else "sound"


def _save(
    bench: Bench, frames: Sequence[ComparedImage], folder: Path, overwrite: bool
) -> list[str]:
    paths = [folder / f"worst-{rank}-{f.path.stem}.png" for rank, f in enumerate(frames, 1)]
    for path, frame in zip(paths, frames, strict=True):
        save_image(
            path, side_by_side(frame, bench.build.device, bench.build.options.top_k), overwrite
        )
    return list(map(str, paths))


def _notes(bench: Bench, worst: Sequence[ComparedImage]) -> list[str]:
    notes = []
    if bench.build.answered_by == "emulator":
        notes.append(
            "The emulator shows only the effect of the build's scales and host graphs. Compare on "
            "the chip to see the compiled weights and their arithmetic."
        )
    if bench.plan.spec.nms:
        notes.append("The build hides its heads behind its NMS, so there are none to compare.")
    if error := bench.plan.why_no_pictures or worst[0].actual.error:
        notes.append(f"`predict` refuses this build: {error}")
    preprocessing, stated = bench.network.preprocessing, bench.network.plan.settings.origins
    if not {"preprocess", "mean", "std"} & stated.keys():
        notes.append(
            f"The float network was given {preprocessing.channels.upper()} and "
            f"{preprocessing.normalization}. If it takes something else, set preprocess and "
            "channels with --float-config."
        )
    return notes


def side_by_side(frame: ComparedImage, device: str, top_k: int) -> Array:
    left = _panel(frame.bgr, frame.expected, "float", top_k)
    right = _panel(frame.bgr, frame.actual, f"build on {device}", top_k)
    return np.hstack([left, np.zeros((len(left), _GAP, 3), np.uint8), right])


def _panel(bgr: Array, answer: Answer, title: str, top_k: int) -> Array:
    result = answer.result
    if result is None:
        title += ": no result"
    elif result.task != "tensors":
        bgr = (result[:top_k] if result.task == "classify" else result).draw(bgr)
    panel = np.pad(bgr, ((_BANNER, 0), (0, max(0, _MIN_WIDTH - bgr.shape[1])), (0, 0)))
    cv2.putText(panel, title, (10, 28), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255,) * 3, 2, cv2.LINE_AA)
    return panel

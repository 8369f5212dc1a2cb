"""Hypothesis: the ranges of the input or the outputs clip the values, or are far too wide."""

from collections.abc import Sequence

import numpy as np

from edgerun.core.arrays import Array
from edgerun.core.spec import TensorSpec
from edgerun.tools.compare.simulation import SimulatedBuild, clipped_share
from edgerun.tools.compare.trial import Cause, Trial, summary

_FAR_TOO_WIDE = 4  # times the span of the values, which wastes two bits
_NOTABLE_EXCESS = 0.05  # of the span of the values: calibration trims any sound build's extremes
_HEAVY_CLIPPING = 0.25  # of a tensor's values, which is far more than its extremes
_FIX = (
    "Compile again with a few hundred calibration images like these, prepared exactly as at "
    "run time."
)


def poor_calibration(trial: Trial) -> Cause | None:
    """The build's rounding alone must give its results, and better ranges must mend them."""
    simulated = trial.bench.simulated
    before = trial.agreement(trial.expected, trial.actual)
    if simulated is None or not trial.improves(
        before, trial.agreement(trial.faithful, trial.actual)
    ):
        return None
    values = [frame.values for frame in trial.frames]
    refitted = simulated.recalibrated(values)
    mended = [refitted.answer(frame.values, frame.geometry) for frame in trial.frames]
    after = trial.agreement(trial.expected, mended)
    if not trial.improves(before, after):
        return None

    if not (faults := _faults(trial, simulated)):
        return None
    evidence = (
        f"The build's scales alone reproduce its results: {'; '.join(faults)}. With "
        f"fitting ranges: {summary(after)}. With the build's: {summary(before)}."
    )
    return Cause("poor calibration", evidence, _FIX)


def heavy_clipping(trial: Trial) -> Cause | None:
    """A range that misses much of its tensor is a fault, even where these results survive it."""
    if (simulated := trial.bench.simulated) is None:
        return None
    faults = [text for text, share in _faults(trial, simulated).items() if share > _HEAVY_CLIPPING]
    if not faults:
        return None
    evidence = f"The build was not calibrated on pictures like these: {'; '.join(faults)}."
    return Cause("poor calibration", evidence, _FIX)


def _faults(trial: Trial, simulated: SimulatedBuild) -> dict[str, float]:
    """Each range that does not fit, in words, and the share of the values that it clips."""
    bench, faults = trial.bench, dict[str, float]()
    if not bench.plan.spec.folds_normalization:
        inputs = [bench.network.prepare(frame.bgr)[0] for frame in trial.frames]
        faults |= _fault("the input", bench.plan.feed.tensors[0], inputs, is_output=False)
    for index, frames in enumerate(zip(*(frame.values for frame in trial.frames), strict=True)):
        label = (
            f"output {index}" if index < simulated.visible else f"head {index - simulated.visible}"
        )
        faults |= _fault(label, simulated.tensors[index], frames, is_output=True)
    return faults


def _fault(
    label: str, tensor: TensorSpec, frames: Sequence[Array], *, is_output: bool
) -> dict[str, float]:
    if tensor.real_range is None:
        return {}
    low, high = tensor.real_range
    least, most = min(float(v.min()) for v in frames), max(float(v.max()) for v in frames)
    spans = f"{label} holds {low:.3g} to {high:.3g} for values from {least:.3g} to {most:.3g}"
    if max(low - least, most - high) > _NOTABLE_EXCESS * (most - least):
        shares = [
            clipped_share(tensor, v) if is_output else float(np.mean((v < low) | (v > high)))
            for v in frames
        ]
        share = float(np.mean(shares))
        return {f"{spans}, and clips {100 * share:.3g}% of them": share}
    if high - low > _FAR_TOO_WIDE * (most - least):
        return {f"{spans}, in steps as coarse as {np.max(tensor.scale):.3g}": 0}
    return {}

"""Hypothesis: the build's network gets its pictures in other colours, or normalized otherwise."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgerun.core.arrays import Array
from edgerun.preprocess.config import IMAGENET, RAW_PIXELS, UNIT, Normalization, PreprocessConfig
from edgerun.tools.compare.sides import Answer
from edgerun.tools.compare.trial import Bench, Cause, Name, Trial

_NEARLY_FLAT = 0.05  # of the right contrast


def feeding_faults(trial: Trial) -> Iterator[tuple[Cause, list[Answer]]]:
    """Each wrong way to feed the network, with the answers that it would lead to."""
    bench = trial.bench
    right, host = bench.network.preprocessing, bench.preprocessing
    picture = bench.network.input.grid
    assert picture is not None
    if picture[2] == 3:
        yield from _swapped_colours(trial)

    wrong = _wrong_normalizations(right.normalization)
    from_host = not bench.plan.spec.folds_normalization and _differ(host, right)
    if from_host:
        wrong = {host.normalization: wrong.get(host.normalization, "wrong normalization"), **wrong}
    for normalization, name in wrong.items():
        preprocessing = replace(right, normalization=normalization)
        if len(normalization.mean) > picture[2] or not _differ(preprocessing, right):
            continue
        is_hosts = from_host and not _differ(preprocessing, host)
        guess = [bench.fed(frame, preprocessing, rounded=is_hosts) for frame in trial.frames]
        given = "its normalization twice" if name == "doubled normalization" else normalization
        evidence = (
            f"When the float network, which takes {right.normalization}, gets {given}, "
            f"{trial.support(guess)}."
        )
        if np.ptp(normalization.table(3)) < _NEARLY_FLAT * np.ptp(right.normalization.table(3)):
            evidence += " A blank input would look much the same."
        yield Cause(name, evidence, _normalization_fix(bench, name, is_hosts)), guess


def _swapped_colours(trial: Trial) -> Iterator[tuple[Cause, list[Answer]]]:
    """A swap after the normalization takes each channel's mean and std along."""
    bench, right = trial.bench, trial.bench.network.preprocessing
    before = replace(right, channels="bgr" if right.channels == "rgb" else "rgb")
    after = replace(before, normalization=_reversed(right.normalization))
    ways = {before: "", after: " after normalizing"} if _differ(before, after) else {before: ""}
    for preprocessing, when in ways.items():
        guess = [bench.fed(frame, preprocessing) for frame in trial.frames]
        evidence = (
            f"When the float network gets red and blue swapped{when}, {trial.support(guess)}."
        )
        yield Cause("swapped colours", evidence, _colour_fix(bench, bool(when))), guess


def _reversed(normalization: Normalization) -> Normalization:
    return Normalization(normalization.mean[::-1], normalization.std[::-1])


def _wrong_normalizations(right: Normalization) -> dict[Normalization, Name]:
    mean, std = np.broadcast_arrays(right.mean, right.std)

    def of(mean: Array, std: Array) -> Normalization:
        return Normalization(tuple(mean.tolist()), tuple(std.tolist()))

    return {
        IMAGENET: "wrong normalization",
        Normalization((0.5,), (0.5,)): "wrong normalization",
        of(mean + 255 * mean * std, 255 * std * std): "doubled normalization",
        of(mean + mean * std, std * std): "doubled normalization",  # but divided by 255 once
        of(mean / 255, std / 255): "missing normalization",  # of the division by 255 alone
        UNIT: "wrong normalization" if right == RAW_PIXELS else "missing normalization",
        RAW_PIXELS: "missing normalization",
    }


def _differ(first: PreprocessConfig, second: PreprocessConfig) -> bool:
    tables = first.normalization.table(3), second.normalization.table(3)
    return not np.allclose(*tables, atol=1e-4)


def _colour_fix(bench: Bench, after_normalizing: bool) -> str:
    other = "bgr" if bench.preprocessing.channels == "rgb" else "rgb"
    step = (
        "add or remove input_conversion(bgr_to_rgb) in the model script"
        if bench.plan.spec.format == "hef"
        else "use the float network's colour order in the calibration's preprocessing"
    )
    setting = f'channels = "{other}"'
    if after_normalizing and bench.plan.spec.folds_normalization:  # no setting reaches the chip's
        return (
            "Remove the swap that follows the normalization, and compile again. Or set "
            f"{setting} in the build's edgerun.toml, and compile with mean and std reversed."
        )
    if after_normalizing:
        turned = _reversed(bench.preprocessing.normalization)
        setting += f", mean = {list(turned.mean)} and std = {list(turned.std)}"
    return f"Set {setting} in the build's edgerun.toml, or {step} and compile again."


def _normalization_fix(bench: Bench, name: Name, is_hosts: bool) -> str:
    right = bench.network.preprocessing.normalization
    setting = f"mean = {list(right.mean)} and std = {list(right.std)}"
    if is_hosts and {"mean", "std"} & bench.plan.settings.origins.keys():
        origins = bench.plan.settings.origins
        return (
            f"Set {setting} in {origins.get('std') or origins['mean']}. If the build was "
            "calibrated with the present values, compile it again too."
        )
    if bench.plan.spec.folds_normalization:
        mean, std = (
            [round(255 * v, 3) for v in np.broadcast_to(x, 3).tolist()]
            for x in (right.mean, right.std)
        )
        return (
            f"Compile again with exactly one normalization({mean}, {std}) in the model script, "
            "and calibrate on pixels from 0 to 255."
        )
    where = " and nowhere else" if name == "doubled normalization" else ""
    return (
        f"Compile again with {right} in the calibration's preprocessing{where}, and set {setting} "
        "in the build's edgerun.toml."
    )

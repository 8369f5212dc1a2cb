"""Hypothesis: a sigmoid is applied twice or not at all, on the device or in the host's graph."""

from collections.abc import Callable, Iterator

from edgerun.core.arrays import Array
from edgerun.core.spec import logit
from edgerun.decode.feature_map import logistic
from edgerun.tools.compare.measures import energy, score_fields
from edgerun.tools.compare.sides import Answer
from edgerun.tools.compare.simulation import SimulatedBuild
from edgerun.tools.compare.trial import GAIN, Bench, Cause, ComparedImage, Name, Trial

_Change = Callable[[Array], Array]
_SCORE_ERROR = 0.05  # root mean square, up to which scores count as the same


def device_sigmoid_faults(trial: Trial) -> Iterator[tuple[Cause, list[Answer]]]:
    if (simulated := trial.bench.simulated) is None:
        return
    faults: list[tuple[Name, _Change, str]] = [
        ("doubled sigmoid", logistic, "with one more sigmoid"),
        ("missing sigmoid", logit, "before its sigmoid"),
    ]
    for name, change, words in faults:
        if chosen := _outputs_to_change(trial, simulated, change):
            guess = [_changed(simulated, frame, change, chosen) for frame in trial.frames]
            where = f"outputs {chosen}" if trial.has_tensors else "the hidden heads"
            evidence = f"When the float network is read {words} at {where}, {trial.support(guess)}."
            yield Cause(name, evidence, _device_fix(trial.bench, name)), guess


def host_sigmoid_fault(trial: Trial) -> Cause | None:
    """For a device that gives the right tensors to a postprocess graph that spoils the scores."""
    if not trial.bench.plan.tail.has_graph:
        return None
    frame = trial.frames[0]
    scores = score_fields(frame.expected.outputs()[0], frame.actual.outputs()[0])
    if scores is None:
        return None
    expected, actual = scores
    faults: list[tuple[Name, _Change, str, str]] = [
        ("doubled sigmoid", logit, "taken off", "with one sigmoid fewer"),
        ("missing sigmoid", logistic, "added", "with its sigmoid"),
    ]
    before = (energy(actual - expected) / expected.size) ** 0.5
    for name, undo, tried, fix in faults:
        after = (energy(undo(actual) - expected) / expected.size) ** 0.5
        if after < _SCORE_ERROR < before / GAIN:
            evidence = (
                f"The device's outputs are right, but the scores behind the postprocess graph are "
                f"off by {before:.2g}. With a sigmoid {tried}, they are off by {after:.2g}."
            )
            return Cause(name, evidence, f"Export the network {fix} and compile it again.")
    return None


def _changed(
    simulated: SimulatedBuild, frame: ComparedImage, change: _Change, chosen: list[int]
) -> Answer:
    values = [change(v) if index in chosen else v for index, v in enumerate(frame.values)]
    return simulated.answer(values, frame.geometry)


def _outputs_to_change(trial: Trial, simulated: SimulatedBuild, change: _Change) -> list[int]:
    """The outputs that `change` brings closer to the build's. If all are hidden, the scores."""
    frame = trial.frames[0]
    bounded = [i for i, values in enumerate(frame.values) if 0 <= values.min() <= values.max() <= 1]
    if not trial.has_tensors:
        return bounded
    possible = bounded if change is logit else list(range(len(frame.values)))
    actual, plain = frame.actual.tensors, trial.faithful[0].tensors
    changed = _changed(simulated, frame, change, possible).tensors
    return [i for i in possible if energy(changed[i] - actual[i]) < energy(plain[i] - actual[i])]


def _device_fix(bench: Bench, name: Name) -> str:
    plan, doubled = bench.plan, name == "doubled sigmoid"
    if plan.spec.format == "hef":
        verb = "remove" if doubled else "add"
        step = f"{verb} change_output_activation(sigmoid) in the model script and compile again"
    else:
        step = "compile again, with exactly one sigmoid between the last convolution and the scores"
    if plan.tail.has_graph:
        return (
            f"The device and the postprocess graph disagree. Take both from one build, or {step}."
        )
    stated = plan.settings.config.sigmoid
    ranges = [tensor.holds_probabilities for tensor in plan.spec.outputs]
    if not plan.spec.nms and (
        stated != doubled if stated is not None else doubled and not any(ranges)
    ):
        return f"Set sigmoid = {str(doubled).lower()} in the build's edgerun.toml."
    return f"{step[0].upper()}{step[1:]}."

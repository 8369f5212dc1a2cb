"""Chooses the decoder, once, at load: the best evidence wins, and a tie is refused."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from edgerun.core.config import BOX_TASKS, Settings
from edgerun.decode.decoder import Decoder, PlainTensors
from edgerun.decode.family import Candidate, Evidence, Family
from edgerun.decode.outputs import ModelOutputs
from edgerun.errors import ModelError


def resolve(outputs: ModelOutputs, settings: Settings, families: Iterable[Family]) -> Decoder:
    """Raises `MissingSetting` where the facts leave more than one reading."""
    if not outputs.takes_picture or settings.config.task == "tensors":
        return PlainTensors()
    ranked = sorted(candidates(outputs, settings, families), key=lambda each: -each.evidence)
    if not ranked:
        settings.inferred["task"] = "the outputs fit no known head, so they are given as they are"
        return PlainTensors()
    best, *others = ranked
    if _is_left_out_of_pack(best, outputs, settings):
        return PlainTensors()
    # Someone's own model may have just the class count that makes it look like COCO's.
    is_weak = best.evidence < Evidence.SHAPES or best.evidence == Evidence.USUAL_COUNT
    rivals = [best, *(each for each in others if is_weak or each.evidence == best.evidence)]
    if rivals[1:] or best.evidence < Evidence.SHAPES:
        readings = [each.description for each in rivals[:3]] + ["something else"] * (not rivals[1:])
        choices = (_distinguishing_settings(each, rivals) for each in rivals)
        settings.require(f"The outputs can be read as {', or '.join(readings)}", *choices)
    decoder = best.build(settings)
    if decoder.reads_codes:
        outputs.drop_session()
    return decoder


def candidates(
    outputs: ModelOutputs, settings: Settings, families: Iterable[Family]
) -> Iterator[Candidate]:
    """The candidates that contradict neither the user nor the file's own task."""
    config = settings.config
    # Exporters call oriented boxes and faces "detection" too, so a file's task only says "boxes".
    tasks = BOX_TASKS if config.task in BOX_TASKS else (config.task,)
    stated = [name for name in ("task", "head") if outputs.is_stated(settings, name)]
    for family in families:
        if config.task and set(tasks).isdisjoint(family.tasks):
            continue
        if config.head and config.head not in family.heads:
            continue
        for candidate in family.match(outputs, config):
            if all(candidate.choice.get(name) == config.get(name) for name in stated):
                is_named = ("head" if candidate.choice.get("head") else "task") in stated
                floor = Evidence.SHAPES if is_named else Evidence.POSSIBLE
                yield replace(candidate, evidence=max(candidate.evidence, floor))


def _distinguishing_settings(chosen: Candidate, rivals: Sequence[Candidate]) -> dict[str, Any]:
    """The fewest settings that select `chosen`: its head, and what sets it apart in that family."""
    deciding: dict[str, Any] = {}
    left = [each for each in rivals if each is not chosen]
    for name in sorted(chosen.choice, key=lambda name: name != "head"):
        value = chosen.choice[name]
        same = [each for each in left if each.choice.get(name) == value]
        confirms = chosen.evidence < Evidence.SHAPES and not deciding
        if value is not None and (len(same) < len(left) or confirms):
            deciding[name], left = value, same
    return deciding or {"task": chosen.choice["task"]}


def _is_left_out_of_pack(best: Candidate, outputs: ModelOutputs, settings: Settings) -> bool:
    """`pack` records every head but a YOLO's, so a pack with none was packed as plain tensors."""
    head = best.choice.get("head")
    if outputs.spec.format != "packed" or outputs.is_stated(settings, "head"):
        return False
    if head is None or head.startswith("yolo"):
        return False
    cause = (
        "It was packed without that head's preprocessing. Pack it again, with any settings "
        "and labels that the head needs"
    )
    if outputs.is_stated(settings, "task"):
        raise ModelError(f"{cause}.")
    settings.assume("task", f"tensors, though the outputs fit head {head!r}: {cause}", warn=True)
    return True

"""Chooses the decoder, once, at load: every family is heard, and the best evidence wins."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from edgerun.core.config import BOX_TASKS, Settings
from edgerun.decode.decoder import Decoder, PlainTensors
from edgerun.decode.family import Candidate, Evidence, Family
from edgerun.decode.outputs import ModelOutputs
from edgerun.errors import ModelError

_WHERE = 'in config= or edgerun.toml. task = "tensors" gives them undecoded, as for decoder=.'


def resolve(outputs: ModelOutputs, settings: Settings, families: Iterable[Family]) -> Decoder:
    if not outputs.takes_picture or settings.config.task == "tensors":
        return PlainTensors()
    candidates = list(_candidates(outputs, settings, families))
    if not candidates:
        settings.inferred["task"] = "the outputs fit no known head, so they are given as they are"
        return PlainTensors()
    evidence = max(candidate.evidence for candidate in candidates)
    tied = [each for each in candidates if each.evidence == evidence]
    best = _break_tie(tied)
    # Someone's own model may have just the class count that makes it look like COCO's.
    rivals = candidates if evidence == Evidence.USUAL_COUNT else tied
    _name_rivals(best, [each for each in rivals if each is not best], settings)
    decoder = best.build(settings)
    if decoder.reads_codes:
        outputs.drop_session()
    return decoder


def best_evidence(
    outputs: ModelOutputs, settings: Settings, families: Iterable[Family]
) -> Evidence | None:
    """That of the reading which `resolve` would choose, if there is one."""
    return max((each.evidence for each in _candidates(outputs, settings, families)), default=None)


def _candidates(
    outputs: ModelOutputs, settings: Settings, families: Iterable[Family]
) -> Iterator[Candidate]:
    """Those that contradict neither the user nor the kind of task that the file records."""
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
                is_confirmed = outputs.is_stated(settings, list(candidate.choice)[-1])
                floor = Evidence.SHAPES if is_confirmed else Evidence.POSSIBLE
                yield replace(candidate, evidence=max(candidate.evidence, floor))


def _break_tie(tied: Sequence[Candidate]) -> Candidate:
    defaults = [candidate for candidate in tied if candidate.is_default]
    best, *rivals = defaults or tied
    if rivals:
        raise _ambiguous(best, rivals[-1])
    if best.evidence == Evidence.POSSIBLE:
        if len(tied) > 1:
            raise _ambiguous(best, next(each for each in tied if each is not best))
        name, value = list(best.choice.items())[-1]
        raise ModelError(
            f"The outputs can be read as {best.description}, but other networks have such outputs "
            f"too. If that is what it is, set `{name}` to {json.dumps(value)} {_WHERE}"
        )
    return best


def _name_rivals(best: Candidate, rivals: Sequence[Candidate], settings: Settings) -> None:
    if rivals:
        alternatives = "; ".join(
            f"for {other.description}, set {name} = {json.dumps(other.choice.get(name))}"
            for other in rivals
            if (name := _deciding(best, other))
        )
        text = f"{best.description}; {alternatives}"
        settings.assume(_deciding(best, rivals[0]), text, warn=True)


def _deciding(first: Candidate, second: Candidate) -> str:
    names = {**first.choice, **second.choice}
    return next(
        (name for name in names if first.choice.get(name) != second.choice.get(name)), "task"
    )


def _ambiguous(first: Candidate, second: Candidate) -> ModelError:
    name = _deciding(first, second)
    values = " or ".join(json.dumps(candidate.choice.get(name)) for candidate in (first, second))
    return ModelError(
        f"The outputs can be read as {first.description}, or {second.description}. Where the class "
        f"counts differ, labels= decides. Set `{name}` to {values} {_WHERE}"
    )

"""Reads a model as the published network of the same name and shapes, if nothing says otherwise."""

import json
from collections.abc import Callable, Sequence

import msgspec

from edgerun.core.config import Settings, parse_config
from edgerun.decode.decoder import Decoder
from edgerun.decode.family import Evidence, Family
from edgerun.decode.known import KnownNetwork
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.registry import config_schema
from edgerun.decode.resolver import best_evidence, resolve
from edgerun.errors import ModelError
from edgerun.loading.labels import settle_labels

_UNLABELLED = ("embed", "image", "tensors")


def decode_as_known(
    known: KnownNetwork,
    outputs: ModelOutputs,
    settings: Settings,
    families: Sequence[Family],
    refuse_unused: Callable[[Decoder], None],
) -> Decoder | None:
    """None, with `settings` untouched, where better evidence or the outputs contradict the zoo."""
    if _is_outranked(known, outputs, settings, families):
        return None
    given, task = settings.config, known.decoding["task"]
    facts = {name: value for name, value in known.decoding.items() if given.get(name) is None}
    try:
        zoo = parse_config({**facts, "labels": known.defaults.labels}, known.name, config_schema())
        trial = Settings.merge([(known.name, zoo), ("", given)])
        trial.origins.update(settings.origins)
        decoder = resolve(outputs, trial, families)
        if decoder.task != task:
            return None
        refuse_unused(decoder)
        settle_labels(decoder, Settings(given, settings.origins))
    except ModelError:
        return None
    settings.config = msgspec.structs.replace(trial.config, labels=given.labels)
    settings.inferred |= trial.inferred
    settings.assumed |= trial.assumed
    settings.warnings |= trial.warnings
    for name, value in facts.items():
        if not outputs.nms:  # which states its own task
            text = value if isinstance(value, str) else json.dumps(value)
            is_doubtful = known.is_retrained and name == "anchors"
            settings.assume(name, _credit(text, name, known), warn=is_doubtful)
    defaults = [("", decoder.preprocess_defaults), ("", known.defaults)]
    decoder.preprocess_defaults = Settings.merge(defaults).config
    return decoder


def credit_defaults(known: KnownNetwork, labels: Sequence[str], settings: Settings) -> None:
    """Say which of the assumed resize and labels came from the zoo, and not from the family."""
    for name, value in msgspec.structs.asdict(known.defaults).items():
        if value is None or name in settings.origins:
            continue
        if name == "labels" and value[-1] in labels:
            settings.assume(name, f"those of {known.name}; if it was retrained, pass labels=")
        elif name != "labels" and name in settings.assumed:
            settings.assume(name, _credit(value, name, known))


def _credit(value: object, setting: str, known: KnownNetwork) -> str:
    return f"{value}, as for {known.name}; if it was retrained otherwise, set `{setting}`"


def _is_outranked(
    known: KnownNetwork, outputs: ModelOutputs, settings: Settings, families: Sequence[Family]
) -> bool:
    config, task = settings.config, known.decoding["task"]
    if config.task not in (None, task) or (config.labels and task in _UNLABELLED):
        return True
    if config.task == "tensors":
        return True
    if config.head not in (None, known.decoding.get("head", config.head)):
        return True
    # The trial is heard with the user's settings too, so only the file's own word is above it.
    evidence = best_evidence(outputs, settings, families) if outputs.has_graph else None
    return evidence is not None and Evidence.ZOO < evidence < Evidence.SETTINGS

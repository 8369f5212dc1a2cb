"""Reads a model as the published network of the same name and shapes, if nothing says otherwise."""

import json
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from edgerun.core.config import Settings, parse_config
from edgerun.decode.decoder import Decoder
from edgerun.decode.family import Evidence, Family
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.registry import config_schema
from edgerun.decode.resolver import candidates, resolve
from edgerun.vendors.repository import KnownNetwork

_UNLABELLED = ("embed", "image", "tensors")


def is_overruled(
    known: KnownNetwork, outputs: ModelOutputs, settings: Settings, families: Sequence[Family]
) -> bool:
    """Whether the settings, a verified graph or the shapes contradict the zoo's network."""
    config, task = settings.config, known.decoding["task"]
    if config.task not in (None, task) or (config.labels and task in _UNLABELLED):
        return True
    if config.head not in (None, known.decoding.get("head", config.head)):
        return True
    own = candidates(outputs, settings, families) if outputs.has_graph else ()
    if any(each.evidence == Evidence.GRAPH for each in own):
        return True
    return task != "tensors" and not any(
        candidates(outputs, _with_zoo_settings(known, settings), families)
    )


def resolve_as_known(
    known: KnownNetwork, outputs: ModelOutputs, settings: Settings, families: Sequence[Family]
) -> Decoder:
    """The zoo's settings fill in for those not given, and are listed as assumed."""
    given, filled = settings.config, _with_zoo_settings(known, settings)
    decoder = resolve(outputs, filled, families)
    settings.config = msgspec.structs.replace(filled.config, labels=given.labels)
    for name, value in known.decoding.items():
        if given.get(name) is None and not outputs.nms:  # which states its own task
            text = value if isinstance(value, str) else json.dumps(value)
            settings.assume(name, _credit(text, name, known))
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


def _with_zoo_settings(known: KnownNetwork, settings: Settings) -> Settings:
    """The zoo's settings beneath those given. What is inferred and assumed goes to `settings`."""
    values = {**known.decoding, "labels": known.defaults.labels}
    zoo = parse_config(values, known.name, config_schema())
    merged = Settings.merge([(known.name, zoo), ("", settings.config)])
    return replace(settings, config=merged.config, origins=merged.origins | settings.origins)


def _credit(value: object, setting: str, known: KnownNetwork) -> str:
    return f"{value}, as for {known.name}; if it was retrained otherwise, set `{setting}`"

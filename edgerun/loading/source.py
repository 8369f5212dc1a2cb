"""Finds a model's files, and merges the settings that apply to them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from edgerun.core.config import Config, Settings, parse_config
from edgerun.core.labels import read_labels
from edgerun.core.limits import user_path
from edgerun.core.spec import ModelSpec
from edgerun.loading.devices import parse_device
from edgerun.loading.files import read_spec
from edgerun.loading.names import resolve
from edgerun.loading.settings_files import (
    anchored,
    check_shared_settings,
    read_settings,
    settings_files,
    settings_schema,
)
from edgerun.loading.tails import supply_tail, tail_network
from edgerun.vendors import vendor_of

ModelSource: TypeAlias = str | os.PathLike[str]
Labels: TypeAlias = ModelSource | Sequence[str] | Mapping[int, str]


def read_source(
    source: ModelSource,
    *,
    device: str = "auto",
    emulated: bool = False,
    tail: ModelSource = "auto",
    network: ModelSource | bool | None = None,
    config: Mapping[str, Any] | None = None,
    labels: Labels | None = None,
    device_options: Mapping[str, Any] | None = None,
) -> tuple[ModelSpec, Settings]:
    """Arguments override the settings files, which override the model's metadata.

    `network` is the value of `emulate=`, whose tail stands in for a missing postprocess graph.
    """
    if isinstance(config, Mapping) and isinstance(config.get("prompts"), os.PathLike):
        config = {**config, "prompts": os.fspath(config["prompts"])}
    given = [
        ("config=", anchored(parse_config(config or {}, "config=", settings_schema()), Path()))
    ]
    if labels is not None:
        origin = os.fspath(labels) if isinstance(labels, str | os.PathLike) else "labels="
        given.append((origin, Config(labels=read_labels(labels))))
    parse_device(device)
    path = resolve(source, device, compiled=emulated)

    def stated(spec: ModelSpec | None) -> list[tuple[str, Config]]:
        return [*read_settings(settings_files(path, spec)), *given]

    size = Settings.merge(stated(None)).config.size
    spec = read_spec(path, device_options, size=size)
    try:
        asked = tail_network(tail)
        # A network's tail starts from the raw heads, as a kernel does.
        spec = vendor_of(spec).with_tail(spec, "kernel" if asked else str(tail))
        settings = Settings.merge([(spec.metadata_origin, spec.metadata), *stated(spec)])
        check_shared_settings(spec, settings)
        emulated_by = user_path(network) if isinstance(network, str | os.PathLike) else None
        spec = supply_tail(spec, settings, asked, emulated_by)
    except BaseException:
        spec.release()
        raise
    settings.assumed.update(spec.assumed)
    settings.warnings.update(spec.warnings)
    return spec, settings

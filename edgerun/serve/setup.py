"""The models, sources and shapes that flags or a settings file ask for, and their stream."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from edgerun.core.config import TASKS_WITH_BOXES
from edgerun.core.options import Options, class_ids_of
from edgerun.errors import InputError, ModelError
from edgerun.loading import ModelPlan, read_source
from edgerun.loading.plan import TailMode
from edgerun.loading.tails import tail_network
from edgerun.model import Model
from edgerun.streaming.stream import Stream
from edgerun.tracking.line import Line
from edgerun.tracking.tracker import WEAK_CONF
from edgerun.tracking.zone import Zone

_OF_THE_FILES = ("device", "config", "labels", "device_options")


class ModelCall(NamedTuple):
    """The arguments of `Model`."""

    source: str
    keywords: Mapping[str, Any]


@dataclass(frozen=True)
class Setup:
    model: ModelCall
    sources: Mapping[str, Any] = field(repr=False)
    stream_keywords: Mapping[str, Any]
    boundaries: Mapping[str, Sequence[Line | Zone]]  # by source
    second_models: Sequence[tuple[ModelCall, Mapping[str, Any]]]  # with the keywords of `then`

    def open(self, opened: ExitStack) -> Stream | Model:
        """What `serve` takes."""
        weakest = WEAK_CONF if self.stream_keywords["track"] else None
        source, keywords = self.model
        model = opened.enter_context(Model(source, min_conf=weakest, **keywords))
        self._check_first(model.info.task, model.info.labels)
        if not self.sources:
            return model
        stream = opened.enter_context(model.stream(self.sources, **self.stream_keywords))
        for (source, keywords), then in self.second_models:
            stream.then(opened.enter_context(Model(source, **keywords)), **then)
        return stream.count(self.boundaries) if any(self.boundaries.values()) else stream

    def check(self) -> None:
        """From the models' files alone, since a running server may hold the accelerator."""
        self._check_first(*_read(self.model))
        for model, _ in self.second_models:
            _read(model)

    def _check_first(self, task: str | None, labels: Sequence[str]) -> None:
        if task not in TASKS_WITH_BOXES and (self.stream_keywords["track"] or self.second_models):
            raise InputError(
                f"Tracking, counting and second models need boxes, and a model of task {task!r} "
                "gives none."
            )
        chosen = [one.classes for own in self.boundaries.values() for one in own]
        for classes in filter(None, chosen + [then["classes"] for _, then in self.second_models]):
            class_ids_of(classes, labels)


def _read(model: ModelCall) -> tuple[str, Sequence[str]]:
    """Its task and labels, if it would take pictures."""
    given = model.keywords
    tail, network = given.get("tail", "auto"), given.get("emulate") or None
    files = {key: given[key] for key in _OF_THE_FILES if key in given}
    spec, settings = read_source(
        model.source, tail=tail, emulated=bool(network), network=network, **files
    )
    try:
        mode: TailMode = "auto" if tail_network(tail) else tail
        plan = ModelPlan(spec, settings, mode, emulated=bool(network), decoder=given.get("decoder"))
        if plan.preprocessing is None:
            raise ModelError(plan.why_no_pictures)
        options = {key: given[key] for key in Options.__struct_fields__ if key in given}
        chosen = plan.default_options.updated(options, plan.labels)
        plan.check_options(chosen, chosen)
        return plan.decoder.task, plan.labels
    finally:
        spec.release()

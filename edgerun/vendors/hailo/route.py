"""Which of HailoRT's two APIs runs a model, and the device options."""

from dataclasses import replace
from typing import Annotated, Literal

import msgspec

from edgerun.vendors.backend import DeviceOptions
from edgerun.vendors.hailo.c_api import RELEASES_TEXT
from edgerun.vendors.hailo.heads import why_heads_stay_hidden
from edgerun.vendors.hailo.runtime import direct_library
from edgerun.vendors.hailo.spec import HefModelSpec, Route


class HailoOptions(DeviceOptions):
    api: Literal["direct", "binding"] | None = None
    batch_size: Annotated[int, msgspec.Meta(ge=1, le=65535)] | None = None
    priority: Annotated[int, msgspec.Meta(ge=0, le=31)] | None = None
    multi_process_service: bool = False
    network_group: str | None = None  # these three take effect through the spec
    nms_by_score: bool = False
    mask_areas: Annotated[int, msgspec.Meta(ge=1, le=256)] | None = None


_ASKS_FOR_BINDING = ("multi_process_service", "nms_by_score", "mask_areas")


def with_binding_reason(spec: HefModelSpec, options: HailoOptions) -> HefModelSpec:
    """`spec`, saying so if these options or its NMS need the binding.

    The machine has no part in this, so a model has the same outputs at a desk and on any board.
    """
    reasons = [
        spec.needs_binding,
        spec.nms and why_heads_stay_hidden(spec, spec.nms),
        options.api == "binding" and 'device_options has api="binding"',
        *(getattr(options, name) and f"device_options has {name}" for name in _ASKS_FOR_BINDING),
    ]
    return replace(spec, needs_binding=next((each for each in reasons if each), None))


def choose_route(spec: HefModelSpec) -> Route:
    if spec.needs_binding:
        return Route("binding", spec.needs_binding)
    if spec.nms:
        return Route("binding", "HailoRT is to run the file's NMS")
    if direct_library() is None:
        return Route("binding", f"this machine has no libhailort {RELEASES_TEXT}")
    return Route("direct", "the file's layouts and this HailoRT are checked")

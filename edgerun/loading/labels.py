"""A model's class names: those that were given, or else the usual ones for such a network."""

from collections.abc import Sequence

from edgerun.core.config import BOX_TASKS, Settings
from edgerun.core.labels import fit_labels, known_labels, labels_for
from edgerun.decode.decoder import Decoder, PlainTensors
from edgerun.decode.family import Family
from edgerun.decode.outputs import ModelOutputs
from edgerun.decode.resolver import resolve
from edgerun.errors import ModelError

# Class counts that give a data set away. The odd ones start with the background.
_YOLOS = {80: ("coco", "COCO's")}  # none numbers COCO's classes by their ids
_DETECTORS = {**_YOLOS, **dict.fromkeys((90, 91), ("coco90", "COCO's, by id"))}
_CLASSIFIERS = dict.fromkeys((1000, 1001), ("imagenet", "ImageNet's"))
# The other heads' models gave tensors in the first release, with any labels, and have to load.
_FIRST_HEADS = (None, "yolov5", "yolov8", "yolov10", "yolo26", "yolox")


def resolve_for_labels(
    outputs: ModelOutputs, settings: Settings, families: Sequence[Family]
) -> Decoder:
    """`resolve`, but a head that nobody asked for gives tensors if the settings do not fit it."""
    before = dict(settings.inferred), dict(settings.assumed), set(settings.warnings)
    decoder = resolve(outputs, settings, families)
    is_asked = any(outputs.is_stated(settings, name) for name in ("task", "head"))
    if _is_packed_as_tensors(decoder, outputs, settings):
        cause = (
            "It was packed without that head's preprocessing. Pack it again, with any settings "
            "and labels that the head needs."
        )
        if is_asked:
            raise ModelError(cause)
    else:
        must_fit = is_asked or outputs.nms or decoder.family in _FIRST_HEADS
        if must_fit or not (cause := _why_labels_misfit(decoder, settings)):
            return decoder
    settings.inferred, settings.assumed, settings.warnings = before
    text = f"tensors, though the outputs fit head {decoder.family!r}: {cause.rstrip('.')}"
    settings.assume("task", text, warn=True)
    return PlainTensors()


def _why_labels_misfit(decoder: Decoder, settings: Settings) -> str:
    try:
        settle_labels(decoder, Settings(settings.config, settings.origins))
    except ModelError as error:
        return str(error)
    return ""


def _is_packed_as_tensors(decoder: Decoder, outputs: ModelOutputs, settings: Settings) -> bool:
    lacks_head = is_pinned_by_pack(decoder) and not outputs.is_stated(settings, "head")
    return outputs.spec.format == "packed" and lacks_head


def is_pinned_by_pack(decoder: Decoder) -> bool:
    """Whether `pack` writes this head down. A pack that lacks it was made as one of tensors."""
    return decoder.family is not None and not decoder.family.startswith("yolo")


def settle_labels(decoder: Decoder, settings: Settings) -> tuple[str, ...]:
    """A decoder names its usual classes, such as "face", in `preprocess_defaults.labels`."""
    classes, labels = decoder.classes, settings.config.labels
    if decoder.labels:
        return decoder.labels
    if not classes:
        return labels or decoder.preprocess_defaults.labels or ()
    if labels is not None:
        is_imagenet = decoder.task == "classify" and (len(labels), classes) == (1000, 1001)
        if is_imagenet or ((len(labels), classes) == (90, 91) and labels[0] == "person"):
            return ("background", *labels)
        return fit_labels(labels, classes, settings.origins["labels"])
    names, whose = _usual_labels(decoder)
    settings.assume("labels", f"{whose}; pass labels=")
    return names


def _usual_labels(decoder: Decoder) -> tuple[tuple[str, ...], str]:
    classes, usual = decoder.classes, decoder.preprocess_defaults.labels
    if usual and (names := labels_for(usual, classes)):
        return names, "those that are usual for this kind of network"
    detectors = _YOLOS if (decoder.family or "").startswith("yolo") else _DETECTORS
    by_count = {"classify": _CLASSIFIERS, **dict.fromkeys(BOX_TASKS, detectors)}
    if known := by_count.get(decoder.task, {}).get(classes):
        dataset, whose = known
        names = ("background", *known_labels(dataset))[-classes:]
        return names, f"{whose}, as there are {classes} classes"
    return tuple(map(str, range(classes))), "the class numbers, as no file names them"

"""A model's class names: those that were given, or else the usual ones for such a network."""

from edgerun.core.config import BOX_TASKS, Settings
from edgerun.core.labels import fit_labels, known_labels, labels_for
from edgerun.decode.decoder import Decoder

# Class counts that identify a data set. The odd ones start with the background.
_YOLOS = {80: ("coco", "COCO's")}  # no YOLO uses COCO's 90 category ids
_DETECTORS = {**_YOLOS, **dict.fromkeys((90, 91), ("coco90", "COCO's, by id"))}
_CLASSIFIERS = dict.fromkeys((1000, 1001), ("imagenet", "ImageNet's"))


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

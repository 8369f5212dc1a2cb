"""What to write in edgerun for the names of Ultralytics and picamera2. See docs/api.md."""

from collections.abc import Callable, Mapping
from typing import Any

CALLING_A_MODEL = "A Model is not callable. Use model.predict(img), or model.stream(video)."
_DRAW = "Use result.draw(img), which returns a drawn copy"
_LABELS = "model.info.labels lists the class names, and result.labels has one for each row."

OF_MODEL = {
    "names": _LABELS,
    "task": "Use model.info.task.",
    "track": "Use model.stream(source, track=True), or a Tracker in your own loop.",
    "embed": "Use model.predict(img).embedding.",
    "val": "Use the command `edgerun eval`.",
    "benchmark": "Use the command `edgerun bench`.",
    **dict.fromkeys(("to", "cpu", "cuda"), 'Choose the device at load: Model(path, device="cpu").'),
    **dict.fromkeys(
        ("train", "export"), "edgerun only runs models. `edgerun split` prepares one for a chip."
    ),
    "get_input_shape": "predict takes a picture of any size. model.info.inputs has the tensors.",
    "run_async": "Use model.submit(img), which returns a future.",
}

OF_RESULT = {
    "plot": f"{_DRAW}.",
    "show": f"{_DRAW} for cv2.imshow.",
    "save": f"{_DRAW} for cv2.imwrite.",
    "names": _LABELS,
    "xyxy": "Use result.boxes.",
    "conf": "Use result.scores.",
    "cls": "Use result.class_ids.",
    "id": "Use result.track_ids.",
    "probs": "Use result.labels and result.scores, which are best first.",
    "obb": "Use result.rotated_boxes.",
    "orig_img": "A stream's result has it as result.frame.",
    "orig_shape": "Use result.image_size.",
    "speed": "Use result.timing.",
    **dict.fromkeys(("to_json", "tojson", "summary"), "Use result.to_dict()."),
    **dict.fromkeys(("cpu", "numpy"), "A result holds NumPy arrays already."),
}

# Where Ultralytics' `results[0]` is the first picture's result, ours is a row.
_NO_LIST = "predict returns one Result, not a list, so leave out the [0] or the loop over it."
OF_ROW = {
    **{name: f"{_NO_LIST} {hint}" for name, hint in OF_RESULT.items()},
    "boxes": f"{_NO_LIST} Use result.boxes, or row.box for this row's.",
    "masks": f"{_NO_LIST} Use result.masks, or row.mask for this row's.",
    "xyxy": "Use row.box.",
    "conf": "Use row.score.",
    "cls": "Use row.class_id, or row.label.",
    "id": "Use row.track_id.",
}


def hinting(hints: Mapping[str, str]) -> Callable[[object, str], Any]:
    """A `__getattr__` that adds these hints to the usual `AttributeError`."""

    def missing(self: object, name: str) -> Any:
        if name in hints:
            kind = type(self).__name__
            raise AttributeError(f"{kind!r} object has no attribute {name!r}. {hints[name]}")
        return object.__getattribute__(self, name)  # raises again, with the property's own message

    return missing

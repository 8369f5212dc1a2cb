"""Reads from edgerun what `recorded/` holds of the release, as plain values."""

import inspect
import json
import pkgutil
import shlex
from pathlib import Path

import click
import numpy as np
from click.testing import CliRunner

from edgerun import Model
from edgerun.cli import main
from edgerun.prompts import read_table
from edgerun.tools.evaluate import CONF, evaluate, read_dataset
from edgerun.tools.scenes import draw_scene
from tests.support.networks import ANCHORS

HERE = Path(__file__).resolve().parent
PICTURE = "set/images/0.png"
ARRAYS = ("boxes", "scores", "class_ids", "masks", "keypoints", "rotated_boxes")
ARRAYS += ("embedding", "image", "map", "raw")
GUESSED = dict.fromkeys(("classify", "embed", "depth", "semantic"), "imagenet")
GUESSED |= {"prompts": "clip", "image": "unit", "tensors": "unit"}
_FREE_TOPICS = ("inferred", "assumed")  # a topic moves between them as recognition improves


def recorded(name):
    return json.loads((HERE / "recorded" / f"{name}.json").read_text(encoding="utf-8"))


def parameters(name):
    """Each parameter's name, kind and default."""
    found = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in found
        if p.name != "self"
    ]


def public_objects():
    with Model("detect.onnx", conf=CONF) as model:
        stream = model.stream({"door": [PICTURE]})
        [result] = stream
        stats, dataset = model.stats, read_dataset("set")
        report = evaluate(model, dataset)
    with Model("packed") as packed:
        info = packed.info
    with Model("nms.hef", emulate="detect.onnx", device_options={"api": "binding"}) as compiled:
        hef, nms = compiled.info.hef, compiled.info.nms
    return {
        "model": model,
        "stream": stream,
        "result": result,
        "row": result[0],
        "stats": stats,
        "stats.sources[]": stats.sources["door"],
        "info": info,
        "info.inputs[]": info.inputs[0],
        "info.source_inputs[]": info.source_inputs[0],
        "info.hef": hef,
        "info.nms": nms,
        "dataset": dataset,
        "report": report,
        "report.scores[]": report.scores["boxes"],
        "scene": draw_scene(0),
        "table": read_table(Path("prompts.json")),
    }


def command_line(name):
    """A command's arguments by position, and its flags by each spelling."""
    group = click.Context(main, **main.context_settings)
    command = main.get_command(group, name) if name else main
    context, found, position = click.Context(command, group), {}, 0
    for parameter in command.get_params(context):
        facts = parameter.to_info_dict()
        facts |= facts["type"]
        kept = ("required", "nargs", "multiple", "is_flag", "choices", "min", "max")
        entry = {key: facts[key] for key in kept if facts.get(key) is not None}
        if isinstance(parameter.default, str | int | float | list | tuple):
            entry["default"] = parameter.default or None
        if isinstance(parameter, click.Argument):
            found[str(position)], position = entry, position + 1
        else:
            found |= dict.fromkeys(parameter.opts, entry)
    return json.loads(json.dumps(found))


def run(line):
    """A command's exit status, and its JSON if it was asked for any."""
    if line.startswith("inspect nms.hef"):  # the upgrade step of 0.3, to keep HailoRT's NMS
        line += " --device-option api=binding"
    outcome = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    if "--json" not in line:
        return outcome.exit_code, None
    text = outcome.stdout
    if "--jsonl" in line:
        return outcome.exit_code, [json.loads(entry) for entry in text.splitlines()]
    return outcome.exit_code, json.loads(text)


def keys(value, path=""):
    """The path of every nested key, with the kind of value unless that is null."""
    if isinstance(value, dict):
        inner = {} if path.endswith(_FREE_TOPICS) else value
        return set().union(*({f"{path}.{k}"} | keys(v, f"{path}.{k}") for k, v in inner.items()))
    if isinstance(value, list | tuple):
        return set().union(*(keys(item, f"{path}[]") for item in value))
    if value is None:
        return set()
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


def facts(info):
    """What a model's files were read as, from `info.to_dict()` or `inspect --json`."""
    left_out = ("path", "tail", "given", *_FREE_TOPICS)
    kept = {key: value for key, value in info.items() if key not in left_out}
    return json.loads(json.dumps({**kept, "given": dict.fromkeys(info["given"], True)}))


def picture(color):
    """Seeded pixels of 48 by 64, in any of the layouts that `color` names."""
    shape = {"nv12": (72, 64), "i420": (72, 64), "yuyv": (48, 64, 2)}.get(color, (48, 64, 3))
    return np.random.RandomState(0).randint(60, 200, shape).astype(np.uint8)


def upgraded(source, arguments):
    """With the upgrade step of 0.3: a bare file states what 0.2 guessed of it."""
    config = arguments.get("config", {})
    if source in ("classify.onnx", "open.onnx", "0.2/fixed/marked.onnx"):
        config = {"task": "classify", **config}
    if source == "v5.hef":
        config = {"anchors": ANCHORS, **config}
    if config.get("channels") == "bgr":
        config = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), **config}
    task = "prompts" if "prompts" in config else config.get("task")
    if task in GUESSED and not config.keys() & {"mean", "std"}:
        config = {"preprocess": GUESSED[task], **config}
    return {**arguments, "config": config}


def answer(source, arguments, options):
    with Model(source, **upgraded(source, arguments)) as model:
        image = picture(options["color"]) if "color" in options else PICTURE
        result = model.predict(image, **options)
        shape = [size or 24 for size in model.info.source_inputs[0].shape]
        [output, *_] = model.run(np.random.RandomState(0).rand(*shape).astype(np.float32))
        arrays = {name: getattr(result, name) for name in ARRAYS if hasattr(result, name)}
        document = json.loads(json.dumps(result.to_dict()))
        return {
            "device": model.device,
            "info": facts(model.info.to_dict()),
            "keys": sorted(keys({"result": document, "info": model.info.to_dict()})),
            "arrays": {name: f"{array.dtype} {array.shape}" for name, array in arrays.items()},
            "rows": document.get("detections", []),
            "samples": {"run": _sample(output)}
            | {name: _sample(arrays[name]) for name in ARRAYS[-4:] if name in arrays},
        }


def _sample(array):
    places = np.linspace(0, array.size - 1, 12).astype(int)
    return array.ravel()[places].astype(float).round(4).tolist()

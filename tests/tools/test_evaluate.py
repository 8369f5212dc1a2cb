import json
import math
from pathlib import Path
from types import SimpleNamespace

import click
import cv2
import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

from bench.accuracy import row_options
from edgerun import Model
from edgerun.cli import main
from edgerun.errors import InputError
from edgerun.tools.evaluate import Dataset, evaluate, read_dataset
from edgerun.tools.evaluate.classes import match_classes
from edgerun.tools.scenes import LABELS, draw_scene

HEIGHT, WIDTH = 100, 200
PICTURE = cv2.imencode(".png", np.zeros((HEIGHT, WIDTH, 3), np.uint8))[1].tobytes()
LINE = "0 0.25 0.5 0.1 0.2\n"  # x from 40 to 60, y from 40 to 60
BOX = (40, 40, 60, 60)


class Rows(list):
    image_size = (HEIGHT, WIDTH)


class Scripted:
    """A model whose rows for each image, by its stem, are given."""

    device = "script"

    def __init__(self, task, labels, **rows):
        self.info = SimpleNamespace(
            task=task, head=None, labels=labels, assumed={}, path=Path("scripted")
        )
        self.rows = rows

    def predict(self, image, **_):
        result = Rows(self.rows.get(image.stem, []))
        result.class_ids = np.array([row.class_id for row in result])
        result.keypoints = np.array([row.keypoints for row in result])
        result.boxes = np.array([row.box for row in result])
        return result


def row(box=BOX, score=0.9, class_id=0, mask=None, keypoints=()):
    return SimpleNamespace(box=box, score=score, class_id=class_id, mask=mask, keypoints=keypoints)


def write(folder, files):
    """None is a picture, and a dict is JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        content = content.encode() if isinstance(content, str) else content
        (folder / name).write_bytes(PICTURE if content is None else content)
    return folder


def coco(*annotations, name="a.png", **replaced):
    plain = {"image_id": 0, "category_id": 7, "bbox": [40, 40, 20, 20]}
    return {
        "images": [{"id": 0, "file_name": name, "height": HEIGHT, "width": WIDTH}],
        "categories": [{"id": 7, "name": "cat"}],
        "annotations": [plain | own for own in annotations or [{}]],
        **replaced,
    }


def yolo(labels=LINE, description="names: [cat]"):
    return {"images/a.png": None, "labels/a.txt": labels, "data.yaml": description}


def score(model, folder, files, **arguments):
    return evaluate(model, read_dataset(write(folder, files)), **arguments)


def test_box_precision_worked_by_hand(tmp_path):
    objects = coco({}, {"bbox": [100, 0, 100, 10]}, {"bbox": [0, 70, 200, 30], "iscrowd": 1})
    rows = [
        row((0, 80, 10, 90), 0.95),  # in the crowd, so it does not count
        row(BOX, 0.9),
        row((0, 0, 10, 10), 0.8),  # false
        row((100, 0, 162, 10), 0.7),  # overlap 0.62: true at 0.5, 0.55 and 0.6
    ]
    report = score(
        Scripted("detect", ["cat"], a=rows), tmp_path, {"a.png": None, "x.json": objects}
    )
    both, one = (51 + 50 * 2 / 3) / 101, 51 / 101  # over 101 recalls
    expected = {"mAP50-95": 0.3 * both + 0.7 * one, "mAP50": both, "mAP75": one}
    assert report.scores["boxes"].overall == pytest.approx(expected)


def test_finding_nothing_scores_zero(tmp_path):
    assert (
        score(Scripted("detect", ["cat"]), tmp_path, yolo()).scores["boxes"].overall["mAP50"] == 0
    )


@pytest.mark.parametrize(
    "files",
    [
        {"x.json": coco({"segmentation": [[0, 0, 50, 0, 50, 100, 0, 100], [1, 1, 2, 2]]})},
        {"x.json": coco({"segmentation": {"size": [100, 200], "counts": [0, 5000, 15000]}})},
        {"x.json": coco({"segmentation": {"size": [100, 200], "counts": "0Xl4hd>"}})},
        {"a.txt": "0 0 0 0.25 0 0.25 1 0 1"},
    ],
)
def test_masks(tmp_path, files):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[:, :36] = True  # 36 of 50 columns: true at five overlaps, from 0.5 to 0.7
    model = Scripted("segment", ["cat"], a=[row(mask=mask)])
    scores = score(model, tmp_path, {"a.png": None, **files}).scores["masks"]
    assert scores.overall == pytest.approx({"mAP50-95": 0.5, "mAP50": 1, "mAP75": 0})


@pytest.mark.parametrize(
    ("count", "form", "sigma", "area"),
    [
        (17, "coco", 0.026, 300),
        (3, "coco", 1 / 3, 300),
        (21, 3, 1 / 21, 400 * 0.53),
        (4, 2, 1 / 4, 400 * 0.53),
        (2, "sigmas", 0.1, 400 * 0.53),
    ],
)
def test_keypoints(tmp_path, count, form, sigma, area):
    """Only the first is labelled. A similarity of 0.82 is true at seven overlaps."""
    rest = count - 1
    if form == "coco":
        labels = coco({"keypoints": [50, 50, 2] + [0, 0, 0] * rest, "area": 300})
        files = {"a.png": None, "x.json": labels}
    else:
        points = " .25 .5" + " -1 -1" * rest if form == 2 else " .25 .5 1" + " 0 0 0" * rest
        description = f"names: [cat]\nkpt_shape: [{count}, {2 if form == 2 else 3}]\n"
        files = yolo(LINE.strip() + points, description + "kpt_oks_sigmas: [.1, 9]" * (count == 2))
    shift = math.sqrt(-math.log(0.82) * 2 * area * (2 * sigma) ** 2)
    model = Scripted("pose", ["cat"], a=[row(keypoints=[[50 + shift, 50, 1]] + [[9, 9, 1]] * rest)])
    scores = score(model, tmp_path, files).scores
    assert scores["keypoints"].overall["mAP50-95"] == pytest.approx(0.7)
    assert scores["boxes"].overall["mAP50-95"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("task", "note"), [("pose", "Keypoints are not"), ("segment", "1 of 1"), ("obb", "upright")]
)
def test_what_cannot_be_scored_is_said(tmp_path, task, note):
    report = score(Scripted(task, ["cat"], a=[row()]), tmp_path, yolo())
    assert list(report.scores) == ["boxes"]
    assert note in report.notes[-1]


def test_top_1_and_top_5(tmp_path):
    guesses = {"a": [2, 1, 3, 4, 5], "b": [1, 3, 4, 5, 2], "c": [0, 2, 3, 4, 5], "d": [1, 2, 3]}
    rows = {stem: [row(class_id=c) for c in ids] for stem, ids in guesses.items()}
    model = Scripted("classify", ["background", "dog", "cat", "x", "y", "z"], **rows)
    names = "Cat/a.png Cat/more/b.PNG dog/c.png dog/d.png dog/._d.png dog/e.heic"
    report = score(model, tmp_path, {f"val/{name}": None for name in names.split()})
    assert (report.images, report.scores["images"].overall) == (4, {"top-1": 0.5, "top-5": 0.75})
    assert "e.heic" in report.notes[0]
    only_dogs = evaluate(model, read_dataset(tmp_path), classes=["dog"])
    assert only_dogs.scores["images"].by_class == [("dog", {"top-1": 0.5, "top-5": 0.5})]
    assert "only these are scored: dog" in only_dogs.notes[1]
    assert [s.image.stem for s in read_dataset(tmp_path, limit=2).samples] == ["a", "c"]


HEADING = [{"id": 7, "name": "cat", "supercategory": "pets"}, {"id": 0, "name": "pets"}]
SPLIT = {"images/val/a.png": None, "labels/val/a.txt": LINE, "images/train/b.png": None}


@pytest.mark.parametrize(
    ("given", "files"),
    [
        ("x.json", {"x.json": "\ufeff" + json.dumps(coco()), "images/a.png": None}),
        (".", {"x.json": coco({"image_id": "0"}, name="C:\\photos\\a.png"), "a.png": None}),
        (".", {"valid/_annotations.coco.json": coco(categories=HEADING), "valid/a.png": None}),
        (
            ".",
            {
                "annotations/instances_val2017.json": coco(),
                "annotations/instances_train2017.json": coco(name="b.png"),
                "annotations/captions_val2017.json": {"images": []},
                "val2017/a.png": None,
            },
        ),
        (".", yolo("\ufeff\r\n0.0\t0.25  0.5 1e-1 0.2 \r\n\r\n", "\ufeffnames:\r\n  0: Cat\r\n")),
        (".", yolo("0 0.2 0.4 0.3 0.4 0.3 0.6")),
        (".", {"a.png": None, "a.txt": LINE, "classes.txt": "cat\n"}),
        (".", SPLIT),
        ("images/val", SPLIT),
        ("d.yml", {**SPLIT, "d.yml": "path: /gone\nval: images\\val\nnc: 1"}),
        (".", {**SPLIT, "d.yaml": "val: [v.txt]\nnames: [cat]", "v.txt": "./images/val/a.png\n"}),
        (
            "data.yaml",
            {
                "data.yaml": "val: ../valid/images\nnames: ['cat']",
                "valid/images/a.png": None,
                "valid/labels/a.txt": LINE,
            },
        ),
    ],
)
def test_files_as_users_save_them(tmp_path, given, files):
    dataset = read_dataset(write(tmp_path / "set", files) / given)
    report = evaluate(Scripted("detect", ["cat"], a=[row()]), dataset)
    assert (report.images, report.scores["boxes"].overall["mAP50-95"]) == (1, pytest.approx(1))


@pytest.mark.parametrize("files", [{"x.json": coco()}, {"labels/a.txt": LINE}])
def test_images_elsewhere(tmp_path, files):
    photos = write(tmp_path / "photos", {"a.png": None})
    [sample] = read_dataset(write(tmp_path / "set", files), images=photos).samples
    assert (sample.image, len(sample.truths)) == (photos / "a.png", 1)


def test_an_image_without_labels_shows_nothing(tmp_path):
    model = Scripted("detect", ["cat"], a=[row(score=0.5)], b=[row()])
    report = score(model, tmp_path, {**yolo(), "images/b.png": None, "labels/c.txt": LINE})
    assert report.scores["boxes"].overall["mAP50"] == pytest.approx(0.5)
    assert "c.txt" in report.notes[1]
    assert "b.png" in report.notes[2]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (yolo(LINE + "\n0 0,5 0,5 0,1 0,1"), r"a\.txt, line 3: .*decimal points"),
        (yolo("0 50 50 20 20"), "line 1: expected fractions"),
        (yolo("0 nan 0.5 0.1 0.1"), "line 1: expected fractions"),
        (yolo("0 .5 .5 .1 .1 .9"), "got 5 values .*kpt_shape"),
        (yolo("1 .5 .5 .1 .1"), "class 1, but"),
        (yolo("0.5 .5 .5 .1 .1"), "class number"),
        (yolo(LINE.encode("utf-16")), "not UTF-8"),
        (yolo(LINE, "names: [cat]\nkpt_shape: [2, 3]"), "expected 11 values"),
        (yolo(LINE, "names: [cat]\nnc: 2"), "nc: 2, but 1"),
        (yolo(LINE, "names: [cat]\nval: gone"), "val: gone"),
        ({**yolo(LINE, "nc: 1\nval: v.txt"), "v.txt": "\nb.png"}, r"v\.txt, line 2: there is no"),
        (yolo(""), "show none of the classes"),
        ({"images/a.png": None, "labels/b.txt": LINE}, "no label files"),
        ({"a.png": None, "a.txt": "3 .5 .5 .1 .1"}, "have class 3"),
        ({"x.json": coco()}, r"images\[0\] is a\.png.*--images"),
        ({"x.json": json.dumps(coco())[:-9]}, "cut off.*line 1"),
        ({"x.json": coco(), "y.json": coco()}, "several data sets"),
        ({"x.json": coco({}, {"bbox": [1, 2, 3]})}, r"annotations\[1\]\.bbox"),
        ({"x.json": coco({"bbox": [math.nan, 2, 3, 4]})}, r"annotations\[0\]\.bbox"),
        ({"x.json": coco({"image_id": 4})}, "image_id 4"),
        ({"x.json": coco({"category_id": 4})}, "category_id 4"),
        ({"x.json": coco(images=[{"id": 0, "file_name": "a"}] * 2)}, "2 images have the id 0"),
        (
            {"a.png": None, "x.json": json.dumps(coco()).replace("200", "300")},
            r"labelled at \(100, 300\)",
        ),
        ({"a.png": None}, "no labels"),
        ({"cat/a.png": None, "dog/b.png": None}, "needs COCO or YOLO labels"),
    ],
)
def test_refusals(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        score(Scripted("detect", ["cat"]), tmp_path, files)


@pytest.mark.parametrize(
    ("ours", "theirs", "outcome"),
    [
        ("dog Traffic_Light", "traffic-light dog", ("by name", {0: 1, 1: 0})),
        ("person", "car person", ("by name", {0: 1})),
        ("car bus person", "person car", ("by name", {0: 1, 2: 0})),
        ("crane crane", "crane crane", ("by name", {0: 0, 1: 1})),
        ("1 0", "0 1", ("by name", {0: 1, 1: 0})),
        ("car couch", "car sofa", ("by order", {0: 0, 1: 1})),
        ("0 1", "cat dog", ("by order", {0: 0, 1: 1})),
        ("background 1 2", "n01 n02", ("by order", {1: 0, 2: 1})),
        ("cat dog", "puppy cat", "'cat' has another place"),
        ("0 1 2", "cat dog", "3 classes and the data set 2"),
        ("car couch bus", "car sofa", "only the data set has sofa"),
    ],
)
def test_matching_classes(ours, theirs, outcome):
    dataset = Dataset(Path("set"), "COCO", tuple(theirs.split()), [])
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=outcome):
            match_classes(ours.split(), dataset)
    else:
        matching = match_classes(ours.split(), dataset)
        assert (matching.method.partition(" (")[0], matching.ids) == outcome


def test_only_the_chosen_classes_count(tmp_path):
    model, files = (
        Scripted("detect", ["cat", "dog"], a=[row()]),
        yolo(LINE + "1" + LINE[1:], "nc: 2"),
    )
    for classes, expected in (None, 0.5), (["cat"], 1):
        report = score(model, tmp_path, files, classes=classes)
        assert report.scores["boxes"].overall["mAP50"] == pytest.approx(expected)


def test_the_command(tmp_path, monkeypatch):
    files = {"data.yaml": json.dumps({"names": LABELS[::-1]})}
    for seed in range(3):
        scene = draw_scene(seed)
        boxes = scene.boxes / (1280, 720, 1280, 720)
        table = np.c_[
            4 - scene.class_ids, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        ]
        files[f"images/{seed}.bmp"] = cv2.imencode(".bmp", scene.image)[1].tobytes()
        files[f"labels/{seed}.txt"] = "\n".join(" ".join(map(str, line)) for line in table)
    opened = []
    monkeypatch.setattr(
        "edgerun.cli.flags.Model", lambda *a, **k: opened.append(k["conf"]) or Model(*a, **k)
    )

    def run(*flags):
        arguments = ["shapes", str(write(tmp_path, files)), "--device-option", "threads=1", *flags]
        return CliRunner().invoke(main, ["eval", *arguments], catch_exceptions=False).stdout

    report = json.loads(run("--json"))
    assert (report["images"], report["matching"]) == (3, "by name")
    assert report["scores"]["boxes"]["mAP50"] == 1
    text = click.unstyle(run("--limit", "2", "--per-class", "--conf", "0.5"))
    assert all(part in text for part in ("2 images", "by name", "mAP50-95", "1.0000", "star"))
    assert opened == [0.001, 0.5]


def test_the_command_with_a_classifier(tmp_path):
    """The network's classes are its input's channels. One of four pictures is misfiled."""
    network = """<ir_version: 8, opset_import: ["": 17]>
        net (float[1,3,32,32] x) => (float[1,3] y) { p = GlobalAveragePool(x) y = Flatten(p) }"""
    onnx.save(onnx.parser.parse_model(network), tmp_path / "net.onnx")
    files = {"names.txt": "red\ngreen\nblue", **{f"boxes/{k}": v for k, v in yolo().items()}}
    for name, channel in {"red/a": 2, "green/b": 1, "blue/c": 0, "blue/d": 1}.items():
        picture = np.zeros((40, 40, 3), np.uint8)
        picture[..., channel] = 255
        files[f"set/{name}.png"] = cv2.imencode(".png", picture)[1].tobytes()
    write(tmp_path, files)

    def run(dataset):
        arguments = [tmp_path / "net.onnx", tmp_path / dataset, "--labels", tmp_path / "names.txt"]
        flags = ["--config", "task=classify", "--config", "preprocess=imagenet", "--json"]
        return CliRunner().invoke(
            main, ["eval", *map(str, arguments), *flags], catch_exceptions=False
        )

    scores = json.loads(run("set").stdout)["scores"]["images"]
    assert (scores["top-1"], scores["top-5"]) == (0.75, 1)
    refused = run("boxes")
    assert refused.exit_code != 0
    assert "needs a folder for each class" in refused.output


def test_yolox_scores_as_upstream(data):
    expected = json.loads((data / "expected/map.json").read_text())["yolox_nano.onnx"][1]
    options = {"device_options": {"threads": 1}, **row_options(expected)}
    with Model(data / "models/yolox_nano.onnx", **options) as model:
        scores = evaluate(model, read_dataset(data / "coco")).scores["boxes"].overall
    for name in "mAP50-95", "mAP50":
        assert scores[name] == pytest.approx(expected[name], abs=0.003)


def test_keypoints_without_their_shape_are_not_scored_as_polygons(tmp_path):
    with pytest.raises(InputError, match="kpt_shape"):
        score(Scripted("pose", ["cat"]), tmp_path, yolo("0 .5 .5 .2 .2 .4 .4 .6 .6"))

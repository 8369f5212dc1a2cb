import numpy as np
import pytest

from edgerun.core.labels import COCO, fit_labels, read_labels
from edgerun.errors import ModelError

NAMES = ("no", "1", "café au lait")
FILES = [
    ("a.txt", "no\n1\ncafé au lait"),
    ("a.names", "\nno \n\n 1\ncafé au lait\n\n\n"),
    ("a.json", '["no", 1, "café au lait"]'),
    ("a.JSON", '{"detection_threshold": 0.5, "labels": ["no", "1", "caf\\u00e9 au lait"]}'),
    ("a.json", '{"2": "café au lait",\n"0": "no", "1": "1"}'),
    ("a.yaml", "nc: 3\nnames: [no, 1, café au lait]\n"),
    ("a.yml", "path: x\nnames:\n  1: 1\n  0: no # a comment\n  2: café au lait\n"),
    ("a.yaml", "- no\n- 1\n- café au lait\n"),
]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
@pytest.mark.parametrize(("name", "text"), FILES)
def test_files(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding, newline=newline)
    assert read_labels(tmp_path / name) == read_labels(str(tmp_path / name)) == NAMES


@pytest.mark.parametrize("source", [list(NAMES), np.array(NAMES), {2: NAMES[2], 0: "no", 1: 1}])
def test_values(source):
    assert read_labels(source) == NAMES


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"\n\n", "no class names"),
        ("a.txt", "cat".encode("utf-16"), "UTF-8"),
        ("a.json", b'["cat", "do', "not valid JSON"),
        ("a.json", b"[" * 100_000, "not valid JSON"),
        ("a.json", b'[{"id": 0}]', "class 0 is a dict"),
        ("a.yaml", b"names: [cat", "not valid YAML"),
        ("a.yaml", b"names: {0: cat, 2: dog}", "no name for class 1"),
        ("a.yaml", b"names: {1: cat, 2: dog}", "no name for class 0"),
        ("a.yaml", b"names: coco.names", "got str"),
        ("a.yaml", b"train: images", "the key 'train'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        read_labels(tmp_path / name)


@pytest.mark.parametrize("source", ["no-such-file.txt", {"cat", "dog"}, [], 3, [None], b"cat"])
def test_bad_values(source):
    with pytest.raises(ModelError):
        read_labels(source)


@pytest.mark.parametrize("extra", ["unlabeled", "Background", "__background__"])
def test_one_leading_entry_is_dropped_only_when_surplus(extra):
    assert fit_labels([extra, "a", "b"], 2, "x") == ("a", "b")
    assert fit_labels([extra, "a", "b"], 3, "x") == (extra, "a", "b")


def test_wrong_count():
    with pytest.raises(ModelError, match=r"my.txt gives 80 labels.* 79 classes.*labels="):
        fit_labels(COCO, 79, "my.txt")


def test_coco_is_the_zoos_list(data):
    assert read_labels(next(data.glob("axelera/zoo-yolov5s/**/model_info.json"))) == COCO

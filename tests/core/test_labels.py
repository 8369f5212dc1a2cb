import numpy as np
import pytest

from edgerun.core.labels import COCO, fit_labels, known_labels, read_labels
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


@pytest.mark.parametrize(
    "line", ["{}  {}", "{} {}", "{}\t{}", "{}: {}", "{}:{}", "{},{}", "{}. {}", " {}: '{}',"]
)
def test_numbered_lines_lose_their_numbers(tmp_path, line):
    names = ("person", "traffic light", "7 up")
    text = "\r\n".join(line.format(*pair) for pair in enumerate(names))
    (tmp_path / "labels.txt").write_text(text + "\r\n\r\n", encoding="utf-8-sig")
    assert read_labels(tmp_path / "labels.txt") == names


@pytest.mark.parametrize(
    "names",
    [
        ("1 euro", "2 euro"),
        ("0 fingers", "1 finger", "2 fingers"),
        ("1 cent", "5 pence", "10 yen"),
        ("0.5 l", "1.5 l"),
        ("0,5 l", "1,5 l"),
        ("0", "1", "2", "A"),
        ("0 person", "car"),
        ("20  km/h", "30  km/h"),
    ],
)
def test_names_that_begin_with_digits_stay_whole(tmp_path, names):
    (tmp_path / "labels.txt").write_text("\n".join(names))
    assert read_labels(tmp_path / "labels.txt") == names


@pytest.mark.parametrize("first", [0, 1])
def test_a_numbered_file_with_gaps_fits_with_or_without_them(tmp_path, first):
    ids = [i for i in range(1, 91) if i not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
    lines = [f"{i - 1 + first}  {name}" for i, name in zip(ids, COCO, strict=True)]
    (tmp_path / "labels.txt").write_text("\n".join(reversed(lines)))
    labels = read_labels(tmp_path / "labels.txt")
    assert fit_labels(labels, 90, "file") == known_labels("coco90")
    assert fit_labels(labels, 80, "file") == COCO


def test_a_space_is_a_class_in_a_character_list(tmp_path):
    characters = ("\u3000", "#", "0", "1", " ", "a")
    (tmp_path / "keys.txt").write_bytes("\r\n".join((*characters, "")).encode())
    assert read_labels(tmp_path / "keys.txt") == characters
    assert fit_labels(characters, 4, "file") == ("#", "0", "1", "a")


def test_a_number_given_twice_is_refused(tmp_path):
    (tmp_path / "labels.txt").write_text("0: cat\n1: dog\n1: bird")
    with pytest.raises(ModelError, match="class 1 twice"):
        read_labels(tmp_path / "labels.txt")


def test_imagenet_has_a_thousand_different_names():
    names = known_labels("imagenet")
    assert len(set(names)) == len(names) == 1000
    assert (names[0], names[281], names[779]) == ("tench", "tabby", "school bus")

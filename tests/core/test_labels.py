import csv
import json
import random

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
    ("a.json", '{"café au lait": 2, "no": 0, "1": 1}'),
    ("a.yaml", "names:\n  café au lait: 2\n  no: 0\n  1: 1"),
    ("a.txt", "no\n1\ncafe\u0301\xa0au lait"),
    ("a.csv", 'no\n1\n"café au lait"\n'),
    ("a.csv", "Label,\nno,\n1,\n,\ncafé au lait,\n"),
    ("a.csv", '"2","café au lait"\n"0","no"\n"1","1"'),
    ("a.csv", "My classes, v2\n\nName;Nr\n1;2\nno;1\ncafé au lait;3\n;\n"),
    ("a.csv", ",label,name\n,2,café au lait\n,0,no\n,1,1"),
    ("a.csv", "class_id,colour,name\n2,red,café au lait\n0,red,no\n1,blue,1"),
    ("a.tsv", "no\t0\n1\t1\ncafé au lait\t2"),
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
        ("a.txt", "cat".encode("utf-16-le"), "control character"),
        ("a.txt", b"1 cat\n999999999 dog", "end by 100,000"),
        ("a.csv", b"name\n", "no class names"),
        ("a.csv", b"id,name\n", "expected two columns"),
        ("a.csv", b'0,"cat\n1,dog', "not valid CSV at line 2"),
        ("a.csv", b"0,cat\n1,dog\n1,bird", "number of its own.*'1', 'bird'"),
        ("a.csv", b"?,cat\n0,dog\n2,bird", "a class number.*'cat'"),
        ("a.csv", b"0,tench, Tinca\n1,goldfish", "two columns.*quotes"),
        ("a.csv", b"name,count,id\ncat,1,0\ndog,0,1", "two columns"),
        ("a.csv", b"name,count\ncat,40\ndog,12", "start at 0 or 1"),
        ("a.json", b'{"cat": 0, "dog": 0}', "no name for class 1"),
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
        ("1 cent", "1 euro", "2 pounds"),
        ("2 cent", "5 pence", "10 yen"),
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


def test_numbered_lines_sorted_by_name(tmp_path):
    text = "1 blue circle\n3 blue square\n4 green square\n0 red circle\n2 red square"
    (tmp_path / "labels.txt").write_text(text)
    names = ("red circle", "blue circle", "red square", "blue square", "green square")
    assert read_labels(tmp_path / "labels.txt") == names


@pytest.mark.parametrize(
    ("document", "names"),
    [
        ({"0": 1, "1": 2, "2": 0}, ("2", "0", "1")),
        ({"0": "1", "1": "2", "2": "0"}, ("1", "2", "0")),
        ({"0": 30, "1": 50}, ("30", "50")),
        ({"50": 1, "30": 0}, ("30", "50")),
        ({"labels": 1, "boxes": 0}, ("boxes", "labels")),
    ],
)
def test_which_way_round_a_json_mapping_is(tmp_path, document, names):
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert read_labels(tmp_path / "a.json") == names


@pytest.mark.parametrize(
    "text", ["name,id\n1,0\n2,1\n0,2", "id,name\n0,1\n1,2\n2,0", "0,1\n1,2\n2,0"]
)
def test_a_header_says_which_numbers_are_names(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert read_labels(tmp_path / "a.csv") == ("1", "2", "0")


def test_a_table_may_repeat_a_name(tmp_path):
    (tmp_path / "a.csv").write_text("2,crane\n0,crane\n1,label")
    assert read_labels(tmp_path / "a.csv") == ("crane", "label", "crane")


@pytest.mark.parametrize("seed", range(100))
def test_order_separator_and_length_play_no_part(tmp_path, seed):
    rng = random.Random(seed)
    words = ["cat", "cats", "7 up", "red, ripe", 'a 12" pipe', "a;b", "km/h", "猫", "no", "x: y"]
    pool = words + [f"{first} {second}" for first in words for second in words]
    names = rng.sample(pool, rng.choice([2, 3, 5, 19, 20, 80]))
    for _ in range(rng.choice([0, 0, 1, 200])):
        names.insert(rng.randrange(1, len(names)), "n/a")
    rows = list(enumerate(names, rng.randrange(2)))
    rows = [row for row in rows if row[1] != "n/a" or rng.random() < 0.5]
    rng.shuffle(rows)

    def read(name, text):
        (tmp_path / name).write_text(text, "utf-8", newline=rng.choice(["\n", "\r\n"]))
        return list(read_labels(tmp_path / name))

    separator = rng.choice([" ", "  ", "\t", ":", ": ", ",", "; ", " = ", ". ", ") ", " - "])
    assert read("a.txt", "\n".join(f"{i}{separator}{name}" for i, name in rows)) == names
    for spoiled in (
        [(i + 2, name) for i, name in rows],
        [*rows, (rows[0][0], "a number twice")],
        [*rows, (999, names[0])],
        [*rows, ("no", "number")],
    ):
        lines = [f"{i}{separator}{name}" for i, name in spoiled]
        assert read("a.txt", "\n".join(lines)) == lines

    step = rng.choice([1, -1])
    with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.writer(file, delimiter=rng.choice(",;\t"), quoting=quoting)
        writer.writerows(row[::step] for row in [("id", "name")] * rng.randrange(2) + rows)
    assert list(read_labels(tmp_path / "a.csv")) == names

    used = [name for name in names if name != "n/a"]
    pairs = rng.sample(list(enumerate(used)), len(used))
    assert read("a.json", json.dumps(dict(pair[::step] for pair in pairs))) == used


def test_imagenet_has_a_thousand_different_names():
    names = known_labels("imagenet")
    assert len(set(names)) == len(names) == 1000
    assert (names[0], names[281], names[779]) == ("tench", "tabby", "school bus")

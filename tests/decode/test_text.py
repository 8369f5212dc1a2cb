import itertools
import json
import logging
import pickle

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edgerun import InputError, Model, ModelError, Result
from edgerun.cli import main
from edgerun.core.geometry import place
from tests.support.families import PIXELS, SCORE, load_answers, open_int8, share_kept
from tests.support.fixed_outputs import write_fixed
from tests.support.weightless import choices, decode_on_metis, decode_planted, plan_of_hef

LINE = np.zeros((16, 64, 3), np.uint8)
DETECTOR = {"task": "text_boxes"}
RAPIDOCR = {**DETECTOR, "preprocess": "signed"}


def spelt(ids, classes):
    """(1, steps, classes) probabilities, of which the best is 0.9."""
    return np.where(np.eye(classes)[ids] > 0, 0.9, 0.1 / (classes - 1))[None]


def reader(folder, values):
    return write_fixed(folder / "m.onnx", {"steps": values}, size=LINE.shape[:2])


@pytest.mark.parametrize(
    ("labels", "ids", "text"),
    [
        ("ab#", [0, 1, 1, 0, 1, 4, 3, 2], "aa #b"),  # no blank and no space, as PaddleOCR's
        ("ab #", [0, 1, 0, 0, 3, 4, 0, 0], "a #"),
        ("ab #", [4, 0, 4, 4, 2, 3, 4, 4], "a #"),
        ("\u3000b# -", [4, 0, 1, 1, 4, 3, 2, 2], "\u3000b #"),
        ("-ab京c", [0, 3, 1, 1, 0, 0, 0, 4], "京ac"),
        (["blank", *"abc"], [0, 1, 1, 0, 4, 3, 0, 0], "a c"),
        ("abc", [0] * 8, ""),
    ],
)
@pytest.mark.parametrize("classes_first", [False, True])
@pytest.mark.parametrize("as_logits", [False, True])
def test_reading(tmp_path, labels, ids, text, classes_first, as_logits):
    values = np.log(spelt(ids, 5)) + 3 if as_logits else spelt(ids, 5)
    path = reader(tmp_path, values.transpose(0, 2, 1) if classes_first else values)
    (tmp_path / "chars.txt").write_bytes("\r\n".join([*labels, ""]).encode("utf-8-sig"))
    with Model(path, labels=tmp_path / "chars.txt") as model:
        result = model.predict(LINE)
    assert (result.task, result.texts, result[0].text) == ("text", [text], text)
    assert result.scores == pytest.approx([0.9 if text else 0])


@pytest.mark.parametrize("seed", range(5))
def test_codes_read_as_their_values_do(tmp_path, seed):
    random, characters = np.random.default_rng(seed), list("-abcde")
    logits = random.integers(-80, 80, (1, 16, 6)) / 10
    plan = plan_of_hef(tmp_path, (32, 128), [((1, 16, 6), 0.1, 128)], labels=characters)
    result = decode_planted(plan, [logits])
    runs = [next(run) for _, run in itertools.groupby(logits[0], np.argmax)]
    runs = [step for step in runs if step.argmax()]
    assert result.texts == ["".join(characters[step.argmax()] for step in runs)]
    expected = np.mean([np.exp(step.max()) / np.exp(step).sum() for step in runs])
    assert result.scores == pytest.approx([expected], abs=1e-4)
    np.testing.assert_allclose(result.raw[0], logits, atol=1e-5)


def test_rows_are_averaged_and_eleven_classes_are_digits(tmp_path):
    logits = np.tile(spelt([10, 4, 4, 10, 4, 0, *[10] * 13], 11) * 5, (5, 1, 1))
    logits[0, 1:3, 7] = 9
    plan = plan_of_hef(
        tmp_path, (75, 300), [((5, 19, 11), 0.1, 128)], config={"task": "text", "blank": "last"}
    )
    assert decode_planted(plan, [logits]).texts == ["440"]


def test_a_reader_with_no_characters(tmp_path, caplog):
    path = reader(tmp_path, spelt([0, 1, 0, 0, 3, 0, 0, 0], 5))
    with Model(path) as model:
        assert model.info.task == "tensors"
    with caplog.at_level(logging.WARNING), Model(path, config={"task": "text"}) as model:
        assert model.predict(LINE).texts == ["<1><3>"]
    assert "pass labels=" in caplog.text
    with pytest.raises(ModelError, match="gives 2 characters, but the model has 5 classes"):
        Model(path, config={"task": "text"}, labels=["a", "b"])


def test_a_blank_that_cannot_be_known_is_asked_for(tmp_path):
    outputs, labels = [((1, 8, 5), 0.1, 128)], list("abcd")
    offered = choices(plan_of_hef(tmp_path, (16, 64), outputs, labels=labels))
    assert offered == [{"blank": "first"}, {"blank": "last"}]
    plan = plan_of_hef(tmp_path, (16, 64), outputs, labels=labels, config={"blank": "last"})
    assert decode_planted(plan, [spelt([4, 0, 4, 3, 4, 4, 4, 4], 5)]).texts == ["ad"]
    assert not plan.warnings


@pytest.mark.parametrize(("width", "painted"), [(20, 40), (21, 42), (500, 64)])
def test_a_line_keeps_its_full_height(width, painted):
    assert place((8, width), (16, 64), "height").target == (0, 0, painted, 16)


@pytest.mark.parametrize("degrees", [0, 20, -35, 70, 90])
@pytest.mark.parametrize("as_logits", [False, True])
def test_a_core_grows_into_its_box(tmp_path, degrees, as_logits):
    y, x = np.mgrid[:128, :160]
    turned = (x - 80 + 1j * (y - 60)) * np.exp(-1j * np.radians(degrees))
    core = (abs(turned.real) < 40.01) & (abs(turned.imag) < 10.01)
    core[2:4, 2:4] = 1  # a speck
    values = np.where(core, 2.2, -6) if as_logits else core * 0.9
    quantization = (0.1, 128) if as_logits else (1 / 250, 0)
    plan = plan_of_hef(tmp_path, (128, 160), [((128, 160, 1), *quantization)], config=DETECTOR)
    result = decode_planted(plan, [values], (256, 320))
    growth = 2 * 1.6 * (81 * 21) / (2 * (81 + 21))  # the dilation adds a pixel
    sizes = 2 * (81 + growth), 2 * (21 + growth)
    is_level = abs(degrees) < 45
    (box,) = result.rotated_boxes
    np.testing.assert_allclose(box[:4], [161, 121, *(sizes if is_level else sizes[::-1])], atol=4)
    assert np.degrees(box[4]) == pytest.approx(degrees if is_level else degrees - 90, abs=1.5)
    assert result.labels == ["text"]
    assert 0.75 < result.scores[0] <= 0.901
    assert not len(decode_planted(plan, [values], conf=0.95))
    assert decode_planted(plan, [np.full_like(values, values.min())]).boxes.shape == (0, 4)


def test_axelera_builds(tmp_path):
    steps = spelt([0, 1, 1, 0, 1, 4, 3, 2], 5).transpose(0, 2, 1)[:, :, None]
    line = decode_on_metis(tmp_path / "ctc", (16, 64), [steps], [[0.004, -128]], labels=list("abc"))
    assert (line.texts, line.scores) == (["aa cb"], pytest.approx([0.9]))
    core = np.zeros((1, 1, 64, 96))
    core[..., 20:30, 30:70] = 0.9
    result = decode_on_metis(tmp_path / "db", (64, 96), [core], [[0.004, -128]], config=DETECTOR)
    growth = 1.6 * (40 * 10) / (2 * (40 + 10))
    expected = [30 - growth, 20 - growth, 70 + growth, 30 + growth]
    np.testing.assert_allclose(result.boxes, [expected], atol=1e-3)


def test_texts_go_everywhere():
    boxes = [[60, 30, 80, 20, 0.1], [60, 70, 80, 20, 0]]
    texts = ["京A\x00 1", "Größe"]
    result = Result.from_arrays(
        (100, 200), scores=[0.9, 0.8], class_ids=[0, 0], rotated_boxes=boxes, texts=texts
    )
    assert (result.task, result[1:].texts, result.data) == ("text_boxes", ["Größe"], {})
    assert pickle.loads(pickle.dumps(result)).texts == texts
    assert [row["text"] for row in json.loads(json.dumps(result.to_dict()))["detections"]] == texts
    assert result.to_supervision().data["text"].tolist() == texts
    line = Result.from_arrays((40, 200), scores=[0.9], class_ids=[0], texts=["京"])
    assert (line.task, line.to_supervision().xyxy.tolist()) == ("text", [[0, 0, 200, 40]])
    with pytest.raises(InputError, match="not a list of strings"):
        Result.from_arrays((40, 200), scores=[0.9], class_ids=[0], texts=[7])


@pytest.mark.parametrize("size", [(1, 1), (40, 200)])
def test_each_script_is_drawn_in_its_own_way(size):
    def drawn(text):
        result = Result.from_arrays(size, scores=[0.9], class_ids=[0], texts=[text])
        return result.draw(np.zeros((*size, 3), np.uint8)).tobytes()

    pictures = set(map(drawn, ["京", "沪", "Ж", "Я", "?", "", "\ud800", "é" * 5000]))
    assert len(pictures) == (8 if size[0] > 1 else 1)


def test_the_command_prints_the_text(tmp_path):
    cv2.imwrite(str(tmp_path / "line.png"), LINE)
    (tmp_path / "chars.txt").write_text("京\nb\nc\n", encoding="utf-8")
    path = reader(tmp_path, spelt([0, 1, 0, 4, 2, 0, 0, 0], 5))
    command = ["predict", str(path), str(tmp_path / "line.png")]
    assert (
        "京 b  0.90"
        in CliRunner().invoke(main, [*command, "--labels", tmp_path / "chars.txt"]).output
    )
    assert "decoder=" in CliRunner().invoke(main, command).output


def test_real_detector(data):
    answers = load_answers(data, "ppocrv4_det")
    for path, entry in answers.images.items():
        with Model(answers.network, config={**RAPIDOCR, "size": entry["network_size"]}) as model:
            result = model.predict(path)
        expected = [each for each in entry["detections"] if each["score"] > 0.5 + SCORE]
        assert (result.scores > 0.5 + 2 * SCORE).sum() <= len(expected) <= len(result)
        for detection in expected:
            errors = np.abs(result.boxes - detection["box"]).max(1)
            assert errors.min() <= PIXELS, (path, detection)
            assert result.scores[errors.argmin()] == pytest.approx(detection["score"], abs=SCORE)


def test_real_paddle_reader(data):
    answers = load_answers(data, "ppocrv4_rec")
    with Model(answers.network) as usual:
        for path, entry in answers.images.items():
            if entry["width"] <= 320:
                result = usual.predict(path)
            else:
                with Model(answers.network, config={"size": (48, entry["width"])}) as wide:
                    result = wide.predict(path)
            assert result.texts == [entry["text"]]
            assert result.scores[0] == pytest.approx(entry["score"], abs=SCORE)


def test_real_plate_reader(data):
    answers = load_answers(data, "lprnet")
    with Model(answers.network, labels=answers.network.with_suffix(".chars.txt")) as model:
        for path, entry in answers.images.items():
            assert model.predict(path).texts == [entry["ground_truth"]]


def test_int8_detector(data, tmp_path):
    """`split` refuses all three real networks for the Metis; docs/supported.md says why."""
    answers = load_answers(data, "ppocrv4_det").some("text_page.png")
    answers.settings["conf"] = 0.5
    config = {**RAPIDOCR, "size": (384, 480)}
    with open_int8(answers.network, "hailo8", answers.images, tmp_path, config=config) as model:
        assert share_kept(model, answers) >= 0.9


@pytest.mark.parametrize("name", ["ppocrv4_rec", "lprnet"])
def test_int8_readers(data, tmp_path, name):
    answers = load_answers(data, name)
    lines = {path: entry["text"] for path, entry in answers.images.items() if entry["width"] <= 320}
    labels = answers.network.with_suffix(".chars.txt") if name == "lprnet" else None
    with open_int8(answers.network, "hailo8", lines, tmp_path, labels=labels) as model:
        assert np.mean([model.predict(path).texts == [text] for path, text in lines.items()]) >= 0.9

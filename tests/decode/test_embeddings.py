import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from onnx import TensorProto

from edgerun import EdgerunError, Model, ModelError
from edgerun.cli import main
from edgerun.cli.prompts import prompts
from edgerun.loading import ModelPlan, read_source
from edgerun.prompts import read_table
from edgerun.tools.pack import pack
from tests.decode.test_classifiers import RGB, resize_and_crop, run_normalized, softmax
from tests.support import networks
from tests.support.fixed_outputs import state

CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
WORDS = ("?", "red", "blue", "a", "thing")
VECTORS = np.random.default_rng(0).normal(size=(len(WORDS), 512))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def write_table(path, **changes):
    table = {
        "version": 1,
        "logit_scale": 30,
        "prompts": WORDS,
        "embeddings": unit(VECTORS).tolist(),
    }
    path.write_text(json.dumps(table | changes), encoding="utf-8-sig")
    return path


@pytest.fixture
def encoder(tmp_path):
    path = networks.save(networks.classifier(512, (224, 224)), tmp_path / "images.onnx")
    return state(path, preprocess="clip")


def test_embedding_and_zero_shot_scores(tmp_path, encoder):
    expected = unit(run_normalized(encoder, resize_and_crop(RGB, 224, 224, round_down=True), *CLIP))
    with Model(encoder, color="rgb") as model:
        assert (model.info.task, "task" in model.info.assumed) == ("embed", True)
        np.testing.assert_allclose(model.predict(RGB).embedding, expected, atol=1e-4)
    with Model(encoder, config={"prompts": write_table(tmp_path / "t.json")}) as model:
        result = model.predict(RGB, color="rgb", top_k=3)
    scores = softmax(30 * unit(VECTORS) @ expected)
    assert result.labels == [WORDS[index] for index in np.argsort(-scores)[:3]]
    np.testing.assert_allclose(result.scores, np.sort(scores)[:-4:-1], atol=1e-3)
    np.testing.assert_allclose(result.embedding, expected, atol=1e-4)


def test_labels_or_a_softmax_make_it_a_classifier(tmp_path, encoder):
    assert (
        ModelPlan(*read_source(encoder, labels=list(map(str, range(512))))).decoder.task
        == "classify"
    )
    path = networks.save(networks.classifier(512, softmax=True), tmp_path / "m.onnx")
    assert ModelPlan(*read_source(path)).decoder.task == "classify"


def test_the_path_in_a_config_file_starts_there(tmp_path, encoder):
    write_table(tmp_path / "t.json")
    (tmp_path / "edgerun.toml").write_text('prompts = "t.json"')
    assert ModelPlan(*read_source(encoder)).labels == WORDS


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 2, "new": 1}, "Upgrade edgerun"),
        ({"logit_scale": 0}, "logit_scale"),
        ({"prompts": []}, "prompts"),
        ({"prompts": ["a"]}, "1 prompts and 5 embeddings"),
        ({"prompts": ["a", "b"], "embeddings": [[1], [0, 1]]}, r"widths \[1, 2\]"),
        ({"prompts": ["a"], "embeddings": [[3, 4]]}, "length 5"),
        ({"prompts": ["a"], "embeddings": [[]]}, "length 0"),
        ({"prompts": ["a"], "embeddings": [[float("nan")]]}, "not a table"),
        ({"prompts": ["a"], "embeddings": [[0, 1]]}, "width 2, but the model gives 512"),
    ],
)
def test_bad_tables(tmp_path, encoder, changes, cause):
    with pytest.raises(ModelError, match=cause):
        Model(encoder, config={"prompts": write_table(tmp_path / "t.json", **changes)})


def make_table(folder, *arguments, context=4):
    """With a text encoder that adds up the vectors of the words under the mask."""
    net = networks.Builder((1, context))
    mask = net.op("Cast", "attention_mask", to=TensorProto.FLOAT)
    total = net.op("MatMul", mask, net.reshape(net.op("Gather", VECTORS, "images"), -1, 512))
    network = net.model((total, (1, 512)))
    network.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    network.graph.input.add().CopyFrom(network.graph.input[0])
    network.graph.input[1].name = "attention_mask"
    words = {"type": "WordLevel", "vocab": {w: i for i, w in enumerate(WORDS)}, "unk_token": "?"}
    tokenizer = {"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": words}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    command = [networks.save(network, folder / "text.onnx"), "-o", folder / "t.json"]
    command += ["--tokenizer", folder / "tokenizer.json", *arguments]
    # Click keeps the help flags of a command's first run, so they must be the group's.
    CliRunner().invoke(
        prompts, list(map(str, command)), catch_exceptions=False, **main.context_settings
    )
    return read_table(folder / "t.json")


@pytest.mark.parametrize("context", [4, "tokens"])
def test_making_a_table(tmp_path, context):
    (tmp_path / "more.txt").write_bytes(b"\xef\xbb\xbfblue \r\n\r\n")
    templates = "--template", "a {} thing", "--template", "{}"
    table = make_table(
        tmp_path, "red", "--file", tmp_path / "more.txt", *templates, context=context
    )
    expected = unit(unit(VECTORS[1:3] + VECTORS[3] + VECTORS[4]) + unit(VECTORS[1:3]))
    assert (table.prompts, table.logit_scale) == (("red", "blue"), 100)
    np.testing.assert_allclose(table.embeddings, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "at least one prompt"),
        (["red", "red"], "given twice"),
        (["red", "--template", "a thing"], "needs {}"),
        (["a red red red thing"], "5 tokens"),
        (["red", "--tokenizer", __file__], "Cannot read the tokenizer"),
    ],
)
def test_bad_prompts(tmp_path, arguments, cause):
    with pytest.raises(EdgerunError, match=cause):
        make_table(tmp_path, *arguments)


def test_video_search_example(tmp_path, encoder):
    colours = {"red": (255, 0, 0), "blue": (0, 0, 255)}
    frames = {name: np.full((224, 224, 3), rgb, np.uint8) for name, rgb in colours.items()}
    rows = [unit(run_normalized(encoder, frame, *CLIP)).tolist() for frame in frames.values()]
    table = write_table(tmp_path / "t.json", prompts=list(colours), embeddings=rows)
    video = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 4, (224, 224))
    for name in ["red", "blue"] * 2 + ["blue"] * 4 + ["red"] * 3:
        video.write(frames[name][..., ::-1].copy())
    video.release()
    example = Path(__file__).parents[2] / "examples/video_search.py"
    command = [sys.executable, example, encoder, table, tmp_path / "v.avi", "--seconds", "1"]
    red, blue = subprocess.check_output(command, text=True).splitlines()
    assert red.startswith("red: 2.0 s (1.000), 0.0 s")
    assert blue.startswith("blue: 1.0 s (1.000), 0.0 s")


def test_a_packed_folder_carries_its_prompts(tmp_path, encoder):
    table = write_table(tmp_path / "t.json")
    expected = Model(encoder, config={"prompts": table}).predict(RGB)
    folder = pack(encoder, [RGB], tmp_path / "packed", config={"prompts": table})
    table.unlink()
    result = Model(folder).predict(RGB)
    assert sorted(result.labels) == sorted(WORDS)
    assert result.embedding @ expected.embedding > 0.999

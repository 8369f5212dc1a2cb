"""Small twins of ConvNeXt and Swin, through fix, split, pack and compare, as `make hub` does."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import PIL.Image
import pytest
from click.testing import CliRunner

from edgerun import InputError, Model
from edgerun.cli import main
from edgerun.tools.pictures import typical_pictures
from edgerun.tools.scenes import draw_scene
from tests.support import networks

WIDTH, CLASSES = 16, 10
PROCESSOR = {"size": 32, "resample": 3, "image_mean": 0.5, "image_std": 0.5}


def linear(net, x, outputs=WIDTH):
    return net.op("MatMul", x, net.random.normal(0, WIDTH**-0.5, (WIDTH, outputs)))


def norm(net, x):
    return net.op("LayerNormalization", x, *net.random.normal([[1], [0]], 0.1, (2, WIDTH)))


def convnext(net, x):
    weights = net.random.normal(0, 0.2, (WIDTH, 1, 7, 7))
    y = net.op("Conv", x, weights, group=WIDTH, pads=[3] * 4)
    y = linear(net, norm(net, net.op("Transpose", y, perm=(0, 2, 3, 1))))
    gate = net.op("Add", net.op("Erf", net.op("Div", y, 2**0.5)), 1)
    y = linear(net, net.op("Mul", net.op("Mul", y, gate), 0.5))
    x = net.op("Add", x, net.op("Transpose", y, perm=(0, 3, 1, 2)))
    return net.reshape(net.op("ReduceMean", x, axes=(2, 3)), 1, WIDTH)


def swin(net, x):
    """Attention within four windows, which lie along the batch axis."""
    x = net.reshape(norm(net, net.op("Transpose", x, perm=(0, 2, 3, 1))), 1, 2, 4, 2, 4, WIDTH)
    x = net.reshape(net.op("Transpose", x, perm=(0, 1, 3, 2, 4, 5)), 4, 16, WIDTH)
    keys = net.op("Transpose", linear(net, x), perm=(0, 2, 1))
    weights = net.op("Softmax", net.op("MatMul", linear(net, x), keys), axis=-1)
    x = net.op("Add", x, net.op("MatMul", weights, linear(net, x)))
    return net.op("ReduceMean", net.reshape(x, 1, 64, WIDTH), axes=(1,), keepdims=0)


def edgerun(*arguments):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.parametrize("block", [convnext, swin])
def test_the_answer_survives(tmp_path, monkeypatch, block):
    monkeypatch.chdir(tmp_path)
    net = networks.Builder((1, 3, 32, 32))
    pooled = block(net, net.conv("images", 3, WIDTH, 4, 4))
    logits = net.op("Gemm", pooled, net.random.normal(0, 1, (WIDTH, CLASSES)))
    networks.save(net.model((logits, (1, CLASSES))), "model.onnx")
    described = {"model_type": "swin", "architectures": ["SwinForImageClassification"]}
    (tmp_path / "config.json").write_text(json.dumps(described))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    (tmp_path / "photos").mkdir()
    for seed in range(8):
        photo = PIL.Image.fromarray(draw_scene(seed).image)
        photo.save(f"photos/{seed}.bmp")

    edgerun("fix", "model.onnx", "--target", "hailo8", "-o", "fixed.onnx")
    edgerun("split", "fixed.onnx", "--target", "hailo8", "-o", "split")
    edgerun("pack", "fixed.onnx", "--calib", "photos", "-o", "packed")
    report = json.loads(edgerun("compare", "packed", "fixed.onnx", "photos", "--json"))
    assert report["verdict"] == "sound"

    pixels = np.float32(photo.resize((32, 32), PIL.Image.Resampling.BICUBIC)) / 127.5 - 1
    session = onnxruntime.InferenceSession("model.onnx")
    theirs = np.exp(session.run(None, {"images": pixels.transpose(2, 0, 1)[None]})[0][0])
    with Model("split", emulate=True) as model:
        result = model.predict(photo)
    np.testing.assert_allclose(result.scores, (theirs / theirs.sum())[result.class_ids], atol=1e-3)


def test_a_folder_without_pictures_stands_for_its_folders(tmp_path):
    for name in "cat/0.png", "cat/1.png", "cat/drawn/0.png", "dog/0.png", "__MACOSX/0.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    in_turns = [tmp_path / name for name in ("cat/0.png", "dog/0.png", "cat/1.png")]
    assert typical_pictures([tmp_path]) == in_turns
    assert typical_pictures([tmp_path / "cat"]) == in_turns[::2]
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="empty holds no images"):
        typical_pictures([tmp_path])


def test_class_folders_calibrate_but_are_not_axeleras_image_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = networks.Builder((1, 3, 32, 32))
    networks.save(net.model((net.conv("images", 3, 4, 4, 4), (1, 4, 8, 8))), "model.onnx")
    for seed, name in enumerate(["cat", "dog"]):
        Path("photos", name).mkdir(parents=True)
        PIL.Image.fromarray(draw_scene(seed).image).save(f"photos/{name}/0.bmp")
    model = "model.onnx", "--config", "preprocess=bytes"
    assert "on 2 pictures" in edgerun("pack", *model, "--calib", "photos", "-o", "packed")
    split = "split", *model, "--target", "metis", "--overwrite", "-o", "split", "--calib"
    assert "--imageset IMAGES" in edgerun(*split, "photos")
    assert f"--imageset {Path('photos/cat').absolute()}" in edgerun(*split, "photos/cat")

"""Export the architectures that Hailo's compiler is known to refuse, as its forum's users did.

    python scripts/export_refused_models.py FOLDER [convnext swin clip shuffles]

Needs torch, torchvision and transformers. Nothing is downloaded: the weights are random, layer
scales and norms included, so that every branch of a network shows in its output.
docs/check.md takes these files through `edgerun check` and `fix`.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional

FULL_HD = (1080, 1920)
CONVNEXT_EXPORTS: dict[str, dict[str, Any]] = {
    "opset15": {"opset_version": 15},
    "opset17": {"opset_version": 17},
    "training": {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False},
}


class OneOutput(nn.Module):
    """One field of what a transformers model returns."""

    def __init__(self, model: nn.Module, field: str) -> None:
        super().__init__()
        self.model, self.field = model, field

    def forward(self, image: Tensor) -> Any:
        return self.model(pixel_values=image)[self.field]


class SpaceToDepth(torch.autograd.Function):
    """ONNX's operator, which no torch layer exports to."""

    @staticmethod
    def forward(context: Any, image: Tensor) -> Tensor:
        return by_reshape(image)

    @staticmethod
    def symbolic(graph: Any, image: Any) -> Any:
        return graph.op("SpaceToDepth", image, blocksize_i=2)


def by_reshape(image: Tensor) -> Tensor:
    batch, channels, height, width = image.shape
    blocks = image.reshape(batch, channels, height // 2, 2, width // 2, 2)
    return blocks.permute(0, 3, 5, 1, 2, 4).reshape(batch, 4 * channels, height // 2, width // 2)


def by_slices(image: Tensor) -> Tensor:
    columns = torch.cat([image[..., 0::2], image[..., 1::2]], 1)
    return torch.cat([columns[:, :, 0::2], columns[:, :, 1::2]], 1)


class Restorer(nn.Module):
    """Image to image, with the convolutions at half the size."""

    def __init__(self, to_depth: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.to_depth = to_depth
        self.body = nn.Sequential(
            nn.Conv2d(12, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 12, 3, padding=1)
        )

    def forward(self, image: Tensor) -> Tensor:
        return image + functional.pixel_shuffle(self.body(self.to_depth(image)), 2)


def randomised(model: nn.Module) -> nn.Module:
    """Untrained layer scales of 1e-6, and neutral norms and biases, would hide a bad rewrite."""
    for name, values in model.named_parameters():
        if name.endswith("layer_scale"):
            nn.init.uniform_(values, 0.2, 1.0)
        elif name.endswith("weight") and values.ndim == 1:
            nn.init.uniform_(values, 0.5, 1.5)
        elif "bias" in name:
            nn.init.normal_(values, std=0.1)
    return model.eval()


def export(model: nn.Module, size: tuple[int, int], path: Path, **options: Any) -> None:
    image = torch.rand(1, 3, *size, dtype=next(model.parameters()).dtype)
    options = {"opset_version": 17, "input_names": ["image"], "output_names": ["output"]} | options
    with torch.no_grad():
        torch.onnx.export(model, (image,), path, dynamo=False, **options)
    print(path, flush=True)


def convnext(folder: Path) -> None:
    backbone = randomised(torchvision.models.convnext_tiny().features)
    for name, options in CONVNEXT_EXPORTS.items():
        small = folder / f"convnext_128_{name}.onnx"
        export(backbone, (128, 128), small, **options)
        model = onnx.load(small)  # no node holds the size, so this is the graph of a large trace
        for value, stride in ((model.graph.input[0], 1), (model.graph.output[0], 32)):
            for dimension, side in zip(value.type.tensor_type.shape.dim[2:], FULL_HD, strict=True):
                dimension.dim_value = side // stride
        onnx.save(model, folder / f"convnext_1080_{name}.onnx")


def swin(folder: Path) -> None:
    from transformers import SwinConfig, SwinForImageClassification

    model = OneOutput(SwinForImageClassification(SwinConfig(num_labels=1000)), "logits")
    batch = {"image": {0: "batch"}, "output": {0: "batch"}}
    export(randomised(model), (224, 224), folder / "swin_tiny.onnx", dynamic_axes=batch)


def clip(folder: Path) -> None:
    """Three files of one network: its weights are all values that float16 holds exactly."""
    from transformers import CLIPVisionConfig, CLIPVisionModelWithProjection

    encoder = CLIPVisionModelWithProjection(CLIPVisionConfig(attn_implementation="eager"))
    model = randomised(OneOutput(encoder, "image_embeds"))
    export(model.half(), (224, 224), folder / "clip_float16.onnx")
    export(model.float(), (224, 224), folder / "clip_float32.onnx")
    mixed = onnx.load(folder / "clip_float32.onnx")
    narrow = {node.input[1] for node in mixed.graph.node if node.op_type in ("Conv", "MatMul")}
    for tensor in mixed.graph.initializer:
        if tensor.name in narrow:
            values = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    onnx.save(mixed, folder / "clip_mixed.onnx")


def shuffles(folder: Path) -> None:
    forms: dict[str, Callable[[Tensor], Tensor]] = {
        "operator": SpaceToDepth.apply,
        "unshuffle": nn.PixelUnshuffle(2),
        "reshape": by_reshape,
        "slices": by_slices,
    }
    for name, to_depth in forms.items():
        export(randomised(Restorer(to_depth)), FULL_HD, folder / f"space_to_depth_{name}.onnx")


def main() -> None:
    families = {family.__name__: family for family in (convnext, shuffles, swin, clip)}
    parser = argparse.ArgumentParser(description="Export models that Hailo's compiler refuses.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("families", nargs="*", help=f"of {', '.join(families)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.families).difference(families):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(families)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.families or families:
        torch.manual_seed(0)
        families[name](arguments.folder)


if __name__ == "__main__":
    main()

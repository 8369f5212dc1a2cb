"""Export models from Hugging Face in the plainest way, and save their own libraries' answers.

    python scripts/hub_export.py FOLDER [NAME...]

Needs torch, torchvision, timm, transformers and onnxscript. `make hub` runs this, and then
hub_check.py. The photos are those in FOLDER/photos. Each model gets a folder with model.onnx, the
files that its library saves beside it, and answers.npz. A model that has its answers is skipped.
"""

import argparse
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

Photos = list[PIL.Image.Image]
Answers = dict[str, np.ndarray]
DETR_SIDE = 800
LOWEST_SCORE = 0.3  # of the boxes that are saved


def export(network: torch.nn.Module, folder: Path, **inputs: torch.Tensor) -> None:
    """With no wrapper and no names for the outputs, so hidden states come along."""
    path = folder / "model.onnx"
    torch.onnx.export(network, (), path, kwargs=inputs, external_data=False, verbose=False)


def load(kind: type, name: str, folder: Path) -> tuple[torch.nn.Module, Callable]:
    for sidecar in ("config.json", "preprocessor_config.json"):
        shutil.copyfile(hf_hub_download(name, sidecar), folder / sidecar)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    return kind.from_pretrained(name).eval(), processor


def timm_classifier(name: str, photos: Photos, folder: Path) -> Answers:
    shutil.copyfile(hf_hub_download(name, "config.json"), folder / "config.json")
    network = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    export(network, folder, x=transform(photos[0])[None])
    return {"scores": torch.cat([network(transform(p)[None]) for p in photos]).softmax(1).numpy()}


def classifier(name: str, photos: Photos, folder: Path) -> Answers:
    network, processor = load(transformers.AutoModelForImageClassification, name, folder)
    inputs = [processor(photo, return_tensors="pt") for photo in photos]
    export(network, folder, **inputs[0])
    return {"scores": torch.cat([network(**each).logits for each in inputs]).softmax(1).numpy()}


def encoder(name: str, photos: Photos, folder: Path) -> Answers:
    network, processor = load(transformers.AutoModel, name, folder)
    inputs = [processor(photo, return_tensors="pt") for photo in photos]
    export(network, folder, **inputs[0])
    return {"embeddings": torch.cat([network(**each).pooler_output for each in inputs]).numpy()}


def detector(name: str, photos: Photos, folder: Path, *, masked: bool) -> Answers:
    """The library pads each photo to the export's size if there is a mask, or stretches it."""
    network, processor = load(transformers.AutoModelForObjectDetection, name, folder)
    square = {"height": DETR_SIDE, "width": DETR_SIDE}
    size = {"max_height": DETR_SIDE, "max_width": DETR_SIDE} if masked else square
    inputs = [processor(photo, return_tensors="pt", size=size, pad_size=square) for photo in photos]
    export(network, folder, **(inputs[0] if masked else {"pixel_values": inputs[0].pixel_values}))
    rows = []
    for index, (photo, each) in enumerate(zip(photos, inputs, strict=True)):
        [found] = processor.post_process_object_detection(
            network(**each), LOWEST_SCORE, [(photo.height, photo.width)]
        )
        columns = [found[key] for key in ("labels", "scores", "boxes")]
        rows.append(np.column_stack([np.full(len(columns[0]), index), *columns]))
    return {"boxes": np.concatenate(rows)}  # photo, class, score, x1, y1, x2, y2


MODELS = {
    "swin": partial(classifier, "microsoft/swin-tiny-patch4-window7-224"),
    "convnext": partial(timm_classifier, "timm/convnext_tiny.fb_in1k"),
    "vit": partial(classifier, "google/vit-base-patch16-224"),
    "dinov2": partial(encoder, "facebook/dinov2-small"),
    "detr": partial(detector, "facebook/detr-resnet-50", masked=False),
    "detr-masked": partial(detector, "facebook/detr-resnet-50", masked=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)}; all by default")
    args = parser.parse_args()
    paths = sorted((args.folder / "photos").iterdir())
    photos = [PIL.Image.open(path).convert("RGB") for path in paths]
    for name in args.names or MODELS:
        folder = args.folder / name
        if not (folder / "answers.npz").exists():
            folder.mkdir(exist_ok=True)
            with torch.no_grad():
                answers = MODELS[name](photos, folder)
            np.savez(folder / "answers.npz", photos=[path.name for path in paths], **answers)
            print(f"Exported {name} to {folder}", flush=True)


if __name__ == "__main__":
    main()

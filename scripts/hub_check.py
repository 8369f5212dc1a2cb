"""Hold edgerun, with no settings, against the answers that hub_export.py saved.

    python scripts/hub_check.py FOLDER [NAME...]

Swin and ConvNeXt also go through `fix`, `split`, `pack` and `compare`. Builds are emulated: no
compiler runs, and no chip. The exit status is 1 if any figure is missed.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgerun import Model, Result
from edgerun.core.geometry import box_iou

MODELS = ("swin", "convnext", "vit", "dinov2", "detr", "detr-masked")
FOR_THE_CHIP = ("swin", "convnext")
LEAST_COSINE = 0.99
CONFIDENT, FOUND, SAME_BOX, LEAST_FOUND = 0.9, 0.5, 0.5, 0.95  # two scores, an IoU and a share

Figure = tuple[bool, str]  # whether it is met, and what was measured


def predict(network: Path, photos: list[Path], *, emulate: bool = False) -> list[Result]:
    with Model(network, emulate=emulate) as model:
        return [model.predict(photo) for photo in photos]


def same_class(results: list[Result], scores: np.ndarray) -> Figure:
    same = sum(r.class_ids[0] == theirs.argmax() for r, theirs in zip(results, scores, strict=True))
    error = max(
        np.abs(r.scores - s[r.class_ids]).max() for r, s in zip(results, scores, strict=True)
    )
    return same == len(scores), f"same top-1 on {same} of {len(scores)}, scores within {error:.2g}"


def same_direction(results: list[Result], embeddings: np.ndarray) -> Figure:
    ours = np.array([result.embedding for result in results])
    least = ((ours * embeddings).sum(1) / np.linalg.norm(embeddings, axis=1)).min()
    return least >= LEAST_COSINE, f"least cosine {least:.4f}"


def same_boxes(results: list[Result], boxes: np.ndarray) -> Figure:
    """Each of the library's confident boxes needs one of ours to itself."""
    confident, overlaps = boxes[boxes[:, 2] >= CONFIDENT], []
    for photo, result in enumerate(results):
        free = result.scores >= FOUND
        for row in confident[confident[:, 0] == photo]:
            ious = box_iou(row[None, 3:], result.boxes)[0] * (free & (result.class_ids == row[1]))
            if ious.max(initial=0) >= SAME_BOX:
                free[ious.argmax()] = False
                overlaps.append(ious.max())
    text = (
        f"{len(overlaps)} of {len(confident)} confident boxes, median IoU {np.median(overlaps):.3f}"
    )
    return len(overlaps) >= LEAST_FOUND * len(confident), text


MEASURES = {"scores": same_class, "embeddings": same_direction, "boxes": same_boxes}


def edgerun(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "edgerun", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def ran(title: str, *arguments: object) -> Figure:
    done = edgerun(*arguments)
    failure = f" failed: {(done.stderr or done.stdout).strip()}"
    return done.returncode == 0, title + (failure if done.returncode else " ran")


def way_to_the_chip(folder: Path, photos: list[Path], scores: np.ndarray) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        fixed, split, packed = (Path(temporary, name) for name in ("fixed.onnx", "split", "packed"))
        for sidecar in folder.glob("*.json"):
            shutil.copy(sidecar, temporary)
        steps = {
            "fix": (folder / "model.onnx", "--target", "hailo8", "-o", fixed),
            "split": (fixed, "--target", "hailo8", "-o", split),
            "pack": (fixed, "--calib", photos[0].parent, "-o", packed),
        }
        for command, arguments in steps.items():
            yield (figure := ran(command, command, *arguments))
            if not figure[0]:
                return
        met, text = same_class(predict(split, photos, emulate=True), scores)
        yield met, f"its split folder, in float: {text}"
        done = edgerun("compare", packed, fixed, *photos, "--json")
        report = json.loads(done.stdout or "{}")
        found = {key: report.get(key) for key in ("verdict", "cause", "agreement")}
        yield done.returncode == 0, f"compare: {found if report else done.stderr.strip()}"


def check(folder: Path) -> Iterator[Figure]:
    answers = dict(np.load(folder / "answers.npz"))
    photos = [folder.parent / "photos" / name for name in answers.pop("photos")]
    [(kind, theirs)] = answers.items()
    results = predict(folder / "model.onnx", photos)
    met, text = MEASURES[kind](results, theirs)
    if (
        folder.name == "detr"
        and (masked := folder.with_name("detr-masked") / "answers.npz").exists()
    ):
        text += f" (of the photos unstretched, {same_boxes(results, np.load(masked)['boxes'])[1]})"
    yield met, text
    if folder.name in FOR_THE_CHIP:
        yield from way_to_the_chip(folder, photos, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)}; all by default")
    args = parser.parse_args()
    missed = 0
    for name in args.names or MODELS:
        for met, text in check(args.folder / name):
            print(f"{'ok' if met else 'MISSED':7}{name}: {text}", flush=True)
            missed += not met
    raise SystemExit(1 if missed else 0)


if __name__ == "__main__":
    main()

"""Which kind of data set a path is."""

import os
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

from edgerun.core.limits import user_path
from edgerun.errors import InputError
from edgerun.tools.evaluate.coco import read_coco
from edgerun.tools.evaluate.dataset import (
    Dataset,
    Sample,
    Truth,
    files_below,
    is_image,
    note_left_out,
    read_annotations,
    some,
    visible,
)
from edgerun.tools.evaluate.yolo import find_description, read_yolo

_SPLITS = ("val", "valid", "validation", "test")  # best first
_KINDS = (
    "Expected a COCO .json file, a YOLO data.yaml, a folder that holds either or images/ and "
    "labels/, or a folder for each class."
)


def read_dataset(
    path: str | os.PathLike[str],
    *,
    images: str | os.PathLike[str] | None = None,
    limit: int | None = None,
) -> Dataset:
    """`images` is their folder, where it is not found. `limit` is the most images to take."""
    source, folder = user_path(path), None if images is None else user_path(images)
    if limit is not None and limit < 1:
        raise InputError(f"limit must be 1 or more, not {limit}.")
    try:
        if not source.exists():
            raise InputError(f"There is no data set {source}. {_KINDS}")
        if folder and not folder.is_dir():
            raise InputError(f"There is no folder of images {folder}.")
        return (_read_folder if source.is_dir() else _read_file)(source, folder, limit)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _read_file(path: Path, images: Path | None, limit: int | None) -> Dataset:
    if path.suffix.lower() == ".json":
        return read_coco(path, images, limit)
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yolo(path, images, limit)
    raise InputError(f"{path} is no data set. {_KINDS}")


def _read_folder(folder: Path, images: Path | None, limit: int | None) -> Dataset:
    if file := find_description(folder) or _find_coco(folder):
        return _read_file(file, images, limit)
    inside = visible(folder)
    is_flat = any(is_image(path) and path.with_suffix(".txt").is_file() for path in inside)
    is_images = "images" in folder.absolute().parts[-2:] and any(map(is_image, inside))
    if (folder / "labels").is_dir() or is_flat or is_images:
        return read_yolo(folder, images, limit)
    folders = [path for path in inside if path.is_dir()]
    split = next(filter(Path.is_dir, (folder / name for name in _SPLITS)), None)
    if split and (split.name != "test" or (folder / "train").is_dir()) and not _is_class(split):
        return _read_folder(split, images, limit)
    if len(folders) < 2 or images:
        raise InputError(f"Found no labels in {folder}. {_KINDS}")
    dataset = _read_class_folders(folder, folders, limit)
    loose = note_left_out(list(filter(is_image, inside)), "images outside the classes' folders")
    return replace(dataset, notes=dataset.notes + loose)


def _is_class(folder: Path) -> bool:
    """Whether a folder with a split's name is really a class, as valid/ is beside invalid/."""
    return all(map(is_image, visible(folder)))


def _find_coco(folder: Path) -> Path | None:
    files = [
        path
        for path in visible(folder) + visible(folder / "annotations")
        if path.suffix.lower() == ".json" and not path.name.startswith("captions")
    ]
    files = [path for path in files if "val" in path.stem.split("_")[-1]] or files
    files = [path for path in files if '"images"' in read_annotations(path)]
    if len(files) > 1:
        raise InputError(f"{folder} holds several data sets: {some(files)}. Give one of them.")
    return files[0] if files else None


def _read_class_folders(root: Path, folders: list[Path], limit: int | None) -> Dataset:
    if all(folder.name.isdecimal() for folder in folders):
        folders = sorted(folders, key=lambda folder: int(folder.name))
    files = [files_below(folder) for folder in folders]
    by_class = [
        [Sample(image, [Truth(class_id)]) for image in filter(is_image, inside)]
        for class_id, inside in enumerate(files)
    ]
    # The classes take turns, so that a limit does not leave only the first.
    samples = [sample for sample in chain(*zip_longest(*by_class)) if sample]
    if not samples:
        raise InputError(f"Found no images in {root}. {_KINDS}")
    others = [path for path in chain(*files) if not is_image(path)]
    notes = note_left_out(others, "files that are not images of a known kind")
    names = tuple(folder.name for folder in folders)
    return Dataset(root, "class folders", names, samples[:limit], notes)

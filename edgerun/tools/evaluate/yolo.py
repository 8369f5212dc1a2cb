"""YOLO-format data sets: a text file for each image, and perhaps a data.yaml."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from edgerun.core.labels import parse_labels, read_document, read_labels
from edgerun.core.limits import user_path
from edgerun.errors import InputError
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

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels.txt")
_POSITIVE = r"^(?=[0.]*[1-9])\d*\.?\d+([eE]-\d)?$"  # YAML's .5 is no number to msgspec
_SLACK = 0.02  # labelling tools round, and let shapes overhang a little
_POSE_HINT = "For keypoints, put kpt_shape: [count, 2 or 3] in data.yaml."

_KeypointShape = tuple[int, int] | None


class _Description(msgspec.Struct):
    """What is used of a data.yaml. Its `download` script is never run."""

    path: str = ""
    val: str | list[str] = ""
    names: Any = None
    nc: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] | None = None
    kpt_shape: tuple[Annotated[int, msgspec.Meta(ge=1)], Literal[2, 3]] | None = None
    kpt_oks_sigmas: tuple[Annotated[str, msgspec.Meta(pattern=_POSITIVE)], ...] = ()


def find_description(folder: Path) -> Path | None:
    """The data.yaml in a folder, whatever its name."""
    found = [
        path
        for path in visible(folder)
        if path.suffix.lower() in (".yaml", ".yml")
        and isinstance(document := read_document(path), dict)
        and {"names", "nc"} & document.keys()
    ]
    if len(found) > 1:
        raise InputError(f"{folder} holds several data sets: {some(found)}. Give one of them.")
    return found[0] if found else None


def read_yolo(path: Path, images: Path | None, limit: int | None) -> Dataset:
    """`path` is a data.yaml, or a folder of images or of images/ and labels/."""
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    file = path if path.is_file() else _description_above(folder)
    description = _describe(file) if file else _Description()
    if images:
        sources = [images.absolute()]
    elif path.is_file() and description.val:
        sources = _validation_sources(path, description)
    else:
        sources = [_image_folder(folder)]
    names = _names(file, description, folder)
    notes = [f"Read {some(sources)}{f', as {file} describes it' if file else ''}."]
    pairs = [pair for source in sources for pair in _pair_up(source, folder, notes)]
    if not any(label.is_file() for _, label in pairs):
        expected = f"label files, such as {pairs[0][1]}" if pairs else "images"
        raise InputError(f"Found no {expected} for {some(sources)}. See docs/accuracy.md.")
    samples, bare = [], []
    for image, label in list(dict.fromkeys(pairs))[:limit]:
        if label.is_file():
            samples.append(Sample(image, read_label_file(label, names, description.kpt_shape)))
        else:
            samples.append(Sample(image, []))
            bare.append(image.name)
    if bare:
        notes.append(f"Taken to show no objects, as they have no label file: {some(bare)}.")
    sigmas = tuple(map(float, description.kpt_oks_sigmas))
    return Dataset(path, "YOLO", names, samples, notes, sigmas)


def _description_above(folder: Path) -> Path | None:
    """A split such as valid/ or images/val/ shares the data.yaml of the whole set."""
    above = (parent / "data.yaml" for parent in folder.parents[:2])
    return find_description(folder) or next(filter(Path.is_file, above), None)


def _describe(file: Path) -> _Description:
    try:
        return msgspec.convert(read_document(file), _Description, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{file} does not describe a YOLO data set: {error}.") from error


def _names(file: Path | None, description: _Description, folder: Path) -> tuple[str, ...] | None:
    if description.names:
        names = parse_labels(description.names, str(file))
        if description.nc not in (None, len(names)):
            raise InputError(f"{file} has nc: {description.nc}, but {len(names)} names.")
        return names
    if description.nc:
        return tuple(map(str, range(description.nc)))
    places = (base / name for base in (folder, folder / "labels") for name in NAME_FILES)
    listed = next(filter(Path.is_file, places), None)
    return read_labels(listed) if listed else None


def _validation_sources(file: Path, description: _Description) -> list[Path]:
    """`path` is often another machine's, and Roboflow writes ../valid/images for valid/images."""
    here, sources = file.absolute().parent, []
    root = user_path(description.path.replace("\\", "/"))
    for entry in [description.val] if isinstance(description.val, str) else description.val:
        name = entry.replace("\\", "/")
        places = [here / root / name, here / name.removeprefix("../"), here.parent / root / name]
        if not (found := next(filter(Path.exists, places), None)):
            raise InputError(
                f"{file} has val: {entry}, but there is no {places[0]}. Correct `path` or `val`, "
                "or give the folder with --images."
            )
        sources.append(found)
    return sources


def _image_folder(folder: Path) -> Path:
    images = folder / "images" if (folder / "images").is_dir() else folder
    splits = [path for path in visible(images) if path.is_dir() and path.name.startswith("val")]
    return splits[0] if len(splits) == 1 else images


def _pair_up(source: Path, root: Path, notes: list[str]) -> list[tuple[Path, Path]]:
    """Each image of a folder or list file, with the place of its label file."""
    if source.is_file():
        return [(image, _label_of(image, image.parent, root)) for image in _listed(source)]
    files = files_below(source)
    pairs = [(image, _label_of(image, source, root)) for image in filter(is_image, files)]
    others = [path for path in files if not is_image(path)]
    used = {label for _, label in pairs}
    texts = {path for folder in _label_folders(source, root) for path in files_below(folder)}
    stray = [p for p in sorted(texts - used) if p.suffix == ".txt" and p.name not in NAME_FILES]
    notes += note_left_out(stray, "label files that have no image")
    unread = [path for path in others if path.suffix not in (".txt", ".yaml", ".yml", ".names")]
    notes += note_left_out(unread, "files that are not images of a known kind")
    return pairs


def _listed(file: Path) -> list[Path]:
    images = []
    for number, line in enumerate(read_annotations(file).splitlines(), 1):
        if name := line.strip().replace("\\", "/"):
            if not (image := file.parent / name).is_file():
                raise InputError(f"{file}, line {number}: there is no image {image}.")
            images.append(image)
    return images


def _label_folders(images: Path, root: Path) -> Sequence[Path]:
    """labels/ in place of the last images/, and else beside the images."""
    parts = images.parts
    mirrors = [
        Path(*parts[:index], "labels", *parts[index + 1 :])
        for index in reversed(range(len(parts)))
        if parts[index] == "images"
    ]
    mirror = next((f for f in (*mirrors[:1], root / "labels") if f.is_dir()), None)
    return [mirror, images] if mirror else [images]


def _label_of(image: Path, images: Path, root: Path) -> Path:
    name = image.relative_to(images).with_suffix(".txt")
    places = [folder / name for folder in _label_folders(images, root)]
    return next(filter(Path.is_file, places), places[0])


def read_label_file(path: Path, names: Sequence[str] | None, shape: _KeypointShape) -> list[Truth]:
    truths = []
    for number, line in enumerate(read_annotations(path).splitlines(), 1):
        if words := line.split():
            try:
                truths.append(_truth(_class_id(words[0], names), _numbers(words[1:]), shape))
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None
    return truths


def _numbers(words: Sequence[str]) -> list[float]:
    try:
        return list(map(float, words))
    except ValueError as error:
        raise InputError(
            f"{error}. Expected numbers with decimal points, separated by spaces."
        ) from None


def _class_id(word: str, names: Sequence[str] | None) -> int:
    [value] = _numbers([word])
    if value < 0 or not value.is_integer():
        raise InputError(f"expected a class number first, got {word}.")
    if names and value >= len(names):
        raise InputError(f"class {word}, but the data set has classes 0 to {len(names) - 1}.")
    return int(value)


def _truth(class_id: int, values: list[float], shape: _KeypointShape) -> Truth:
    if shape:
        count, depth = shape
        if len(values) != 4 + count * depth:
            raise InputError(
                f"expected {5 + count * depth} values, as kpt_shape is [{count}, {depth}], got "
                f"{len(values) + 1}."
            )
        return Truth(class_id, _box(values[:4]), keypoints=_keypoints(values[4:], depth))
    if len(values) == 4:
        return Truth(class_id, _box(values))
    if len(values) < 6 or len(values) % 2:
        raise InputError(
            f"expected a class and then 4 values or 3 or more x y pairs, got {len(values)} "
            f"values after the class. {_POSE_HINT}"
        )
    _check_fractions(values, _POSE_HINT)
    xs, ys = values[::2], values[1::2]
    return Truth(class_id, (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)), [values])


def _box(values: Sequence[float]) -> tuple[float, ...]:
    _check_fractions(values)
    x, y, width, height = values
    if min(width, height) < 0:
        raise InputError(f"the box's size is negative: {width:g} by {height:g}.")
    return x - width / 2, y - height / 2, width, height


def _keypoints(values: Sequence[float], depth: int) -> list[float]:
    """Without a visibility, negative coordinates mark a point that is not labelled."""
    triples = []
    for start in range(0, len(values), depth):
        x, y, *flag = values[start : start + depth]
        if flag == [0] if flag else min(x, y) < 0:
            triples += [0.0, 0.0, 0.0]
        else:
            _check_fractions((x, y))
            triples += [x, y, 2.0]
    return triples


def _check_fractions(values: Sequence[float], hint: str = "") -> None:
    for value in values:
        if not -_SLACK <= value <= 1 + _SLACK:
            raise InputError(
                f"expected fractions of the image's size, from 0 to 1, got {value:g}. Divide "
                f"pixels by the width and height. {hint}".rstrip()
            )

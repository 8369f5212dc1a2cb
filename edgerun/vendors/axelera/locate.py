"""Finding the one model that a folder holds, or the manifest that a `model.json` belongs to."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from edgerun.core.validation import read_json
from edgerun.errors import ModelError
from edgerun.vendors.axelera.archive import holds_build
from edgerun.vendors.axelera.manifest import (
    CLI_FOLDER,
    CLI_MANIFEST_FILE,
    MANIFEST_FILE,
    PROGRAM_FILE,
    is_manifest,
    is_uncompiled,
)

MAX_DEPTH = 6  # an SDK's root is four above a manifest
MAX_ENTRIES = 20_000
_MAX_NAMED = 8
_MANIFEST_NAMES = (MANIFEST_FILE, CLI_MANIFEST_FILE, "quantized_model_manifest.json")
OTHER_ARCHIVE = "archive"  # the topic of an assumption that is worth a warning


def manifest_of(program: Path) -> Path:
    if found := _own_manifest(program.parent):
        return found
    raise ModelError(
        f"{program} holds no scales or padding, and its manifest is missing. Copy {MANIFEST_FILE} "
        f"beside it, or {CLI_MANIFEST_FILE} one folder up, from the build."
    )


def find_model(folder: Path) -> tuple[Path, dict[str, str]]:
    """The manifest or .axm of the only model under `folder`, and what was assumed to choose it."""
    if own := _own_manifest(folder):
        return own, {}
    files = sorted(_model_files(folder))
    models: dict[Path, list[Path]] = {}
    for manifest in files:
        if manifest.name.lower() in _MANIFEST_NAMES and _may_run(manifest):
            models.setdefault(_model_folder(manifest).resolve(), []).append(manifest)
    loose = [manifest for builds in models.values() for manifest in builds]
    assumed = {}
    for archive in (file for file in files if file.suffix.lower() == ".axm"):
        places = (archive.parent, archive.with_suffix(""), _model_folder(archive))
        twins = [build for place in places for build in models.get(place.resolve(), ())]
        # The compiler also leaves an .axm above its output folder, whatever that is called.
        below = [manifest for manifest in loose if manifest.parent.parent == archive.parent]
        verdicts = {holds_build(archive, manifest) for manifest in {*twins, *below} & {*loose}}
        if True in verdicts:
            continue
        if not twins:
            models[archive.resolve()] = [archive]
        elif verdicts == {False}:
            assumed[OTHER_ARCHIVE] = (
                f"the loose build, though {archive.name} differs; to use that, pass its path"
            )
    if not models:
        return _explain_absence(folder, files), {}
    if len(models) > 1:
        names = _listed(folder, [builds[0] for builds in models.values()])
        raise ModelError(f"{folder} holds {len(models)} models: {names}. Pass one of them.")
    [builds] = models.values()
    chosen = min(builds, key=_batch)
    if others := [build.parent for build in builds if _batch(build) != _batch(chosen)]:
        assumed["build"] = (
            f"the one for batch {chosen.parent.name}; pass the folder "
            f"{_listed(folder, others)} for another"
        )
    return chosen, assumed


def _own_manifest(folder: Path) -> Path | None:
    places = [folder / MANIFEST_FILE, folder / CLI_MANIFEST_FILE]
    if folder.name == CLI_FOLDER:
        places.append(folder.parent / CLI_MANIFEST_FILE)
    return next((place for place in places if place.is_file() and _may_run(place)), None)


def _may_run(manifest: Path) -> bool:
    try:
        document = read_json(manifest)
    except ModelError:  # reading it tells of the damage; skipping it could pick another model
        return "quantized" not in (manifest.parent.name, manifest.name.partition("_")[0])
    return is_manifest(document) and not is_uncompiled(document)


def _model_folder(file: Path) -> Path:
    """The folder that all builds of one model share."""
    folder = file.parent
    return folder.parent if _batch(file) or folder.name == CLI_FOLDER else folder


def _batch(file: Path) -> int:
    """The batch that the file's folder is named for, or 0: runs/1 and runs/2 are two models."""
    if file.parent.name not in ("1", "2", "3", "4"):
        return 0
    named = int(file.parent.name)
    if file.suffix.lower() == ".json":
        with suppress(ModelError, LookupError, TypeError):  # damaged, or version 2.0
            return named if read_json(file)["input_shapes"][0][0] == named else 0
    return named


def _model_files(root: Path) -> Iterator[Path]:
    queue, seen = deque([(root, 0)]), 0
    while queue:
        folder, depth = queue.popleft()
        with suppress(*([OSError] if depth else [])), os.scandir(folder) as entries:
            for entry in entries:
                if (seen := seen + 1) > MAX_ENTRIES:
                    raise ModelError(
                        f"{root} is too large to search for a model: it has over {MAX_ENTRIES:,} "
                        "files. Pass the build's own folder."
                    )
                name = entry.name.lower()
                if name.startswith(".") or name == "__macosx":
                    continue
                if entry.is_dir() and depth < MAX_DEPTH:
                    queue.append((Path(entry), depth + 1))
                elif entry.is_file() and (
                    name in (*_MANIFEST_NAMES, PROGRAM_FILE)
                    or name.endswith((".axm", ".onnx", ".zip"))
                ):
                    yield Path(entry)


def _explain_absence(folder: Path, files: list[Path]) -> Path:
    """Raise the likeliest reason for finding no model, or return a manifest that fails to read."""
    for file in files:
        if file.name.lower() in _MANIFEST_NAMES and is_manifest(read_json(file)):
            return file
    for file in files:
        if file.name == PROGRAM_FILE:
            return manifest_of(file)
    others = [file for file in files if file.suffix.lower() != ".json"]
    step = f"If you mean {_listed(folder, others)}, pass that file" if others else "Check the path"
    raise ModelError(
        f"{folder} holds no compiled model: there is no {MANIFEST_FILE}, {CLI_MANIFEST_FILE} or "
        f".axm within {MAX_DEPTH} levels. {step}."
    )


def _listed(folder: Path, paths: list[Path]) -> str:
    names = ", ".join(path.relative_to(folder).as_posix() for path in paths[:_MAX_NAMED])
    return names + (", ..." if len(paths) > _MAX_NAMED else "")

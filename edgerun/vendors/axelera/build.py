"""An Axelera build, or a folder from `edgerun pack`, in whatever wrapping it comes."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgerun.core.limits import read_text
from edgerun.core.spec import ModelSpec
from edgerun.core.temporary import TemporaryFolder
from edgerun.core.validation import convert, read_json
from edgerun.errors import ModelError
from edgerun.vendors.axelera.archive import unpack
from edgerun.vendors.axelera.locate import OTHER_ARCHIVE, find_model, manifest_of
from edgerun.vendors.axelera.manifest import (
    MANIFEST_FILE,
    PACK_VERSION,
    PROGRAM_FILE,
    Manifest,
    ModelJson,
    has_v1_keys,
    is_manifest,
    is_uncompiled,
    major_version,
    resolve,
)
from edgerun.vendors.axelera.manifest_v2 import Describe, read_v2
from edgerun.vendors.axelera.sidecars import read_sidecars
from edgerun.vendors.axelera.tensors import PER_CHANNEL, read_tensors

_NAN_SCALE = re.compile(r'(quantize_params|scale)"\s*:[^"]{0,20000}?NaN')  # not valid JSON


def read_build(path: Path, describe: Describe | None) -> ModelSpec:
    """`path` is a folder, a manifest, a model.json, a .zip or an .axm."""
    assumed: dict[str, str] = {}
    found = path
    if path.is_dir():
        found, assumed = find_model(path)
    elif path.name.lower() == PROGRAM_FILE:
        found = manifest_of(path)
    if found.suffix.lower() == ".json":
        spec = _read_manifest(found, describe)
    else:
        spec = _read_archive(found, describe)
    folders = (path if path.is_dir() else path.parent, found.parent, *spec.config_folders)
    assumed = {**assumed, **spec.assumed}
    warnings = (*spec.warnings, *{OTHER_ARCHIVE} & assumed.keys())
    return replace(
        spec, config_folders=tuple(dict.fromkeys(folders)), assumed=assumed, warnings=warnings
    )


def _read_archive(path: Path, describe: Describe | None) -> ModelSpec:
    try:
        temporary = TemporaryFolder(prefix="edgerun-")
    except OSError as error:
        raise ModelError(
            f"Cannot unpack {path}: {error}. Set TMPDIR to a writable folder, or unpack it "
            "yourself and pass the folder."
        ) from error
    root = Path(temporary.name)
    try:
        spec = _read_unpacked(path, root, describe)
    except BaseException as error:
        temporary.cleanup()
        if isinstance(error, ModelError):  # name the files as the user knows them
            raise ModelError(str(error).replace(str(root / path.name), str(path))) from error
        raise
    return replace(spec, path=path, resources=temporary)


def _read_unpacked(archive: Path, root: Path, describe: Describe | None) -> ModelSpec:
    folder = root / archive.name
    folder.mkdir()
    _unpack_model(archive, folder)
    found, assumed = find_model(folder)
    folders = [folder, found.parent]
    if found.suffix.lower() == ".axm":  # a zipped Ultralytics export
        archive, inner = found, found.with_name(f"{found.name}.unpacked")
        inner.mkdir(exist_ok=True)
        _unpack_model(archive, inner)
        found, assumed = find_model(inner)
        folders.append(found.parent)
    spec = _read_manifest(found, describe, archive)
    return replace(spec, config_folders=tuple(folders), assumed={**assumed, **spec.assumed})


def _unpack_model(archive: Path, folder: Path) -> None:
    unpack(archive, folder)
    names = {file.name.lower() for file in folder.iterdir()}
    if archive.suffix.lower() == ".axm" and PROGRAM_FILE in names and MANIFEST_FILE not in names:
        raise ModelError(
            f"{archive} has kernels but no {MANIFEST_FILE}, as AxScript's archives do. It is not a "
            "quantized network; pass an .axm that the compiler made from ONNX or PyTorch."
        )


def _read_manifest(path: Path, describe: Describe | None, archive: Path | None = None) -> ModelSpec:
    if _NAN_SCALE.search(read_text(path)):
        raise ModelError(f"{path} has NaN for a scale: that tensor is {PER_CHANNEL}")
    document = read_json(path)
    _check_kind(path, document)
    # Without original shapes, 1.x means NCHW. Of 2.0 that is not known.
    if major_version(document) == "1" or has_v1_keys(document):
        spec = _read_v1(path, document)
    else:
        spec = read_v2(path, document, describe)
    metadata, origin = read_sidecars(path, document, archive)
    return replace(spec, metadata=metadata, metadata_origin=origin)


def _check_kind(path: Path, document: Any) -> None:
    if not is_manifest(document):
        raise ModelError(
            f"{path} is not an Axelera manifest: it has no input_shapes. Pass the build's "
            "manifest.json, or its folder."
        )
    if (version := document.get("edgerun_pack_version", PACK_VERSION)) != PACK_VERSION:
        raise ModelError(
            f"{path} was packed in format {version!r}, and this edgerun reads format "
            f"{PACK_VERSION}. Pack the model again, or upgrade edgerun."
        )
    if major_version(document) not in ("1", "2"):
        raise ModelError(
            f"{path} has manifest_version {document['manifest_version']!r}; edgerun reads 1.x and "
            "2.x. Compile with an older SDK, or upgrade edgerun."
        )
    if is_uncompiled(document):
        raise ModelError(
            f"{path} describes a model that is quantized but not compiled: it names no "
            "model_lib_file, so nothing can run it. Pass the compiled build (the folder 1 or "
            "compiled_model), or finish compiling."
        )


def _read_v1(path: Path, document: dict[str, Any]) -> ModelSpec:
    match document.get("dequantize_params"):
        case [*pairs] if any(isinstance(p, list) and p and isinstance(p[0], list) for p in pairs):
            raise ModelError(f"{path} lists several scales for an output: it is {PER_CHANNEL}")
    manifest = convert(document, Manifest, path)
    packed = "edgerun_pack_version" in document
    program = resolve(path, manifest.model_lib_file)
    listed = None
    if not packed and program.is_file():
        listed = convert(read_json(program), ModelJson, program)
    try:
        inputs, outputs = read_tensors(manifest, listed)
    except ModelError as error:
        raise ModelError(f"{path}: {error} Copy the whole build again, or recompile.") from error
    before, after = (
        resolve(path, name) if name else None
        for name in (
            manifest.preprocess_graph,
            manifest.postprocess_graph or manifest.postamble_graph,
        )
    )
    return ModelSpec(
        path, "packed" if packed else "axelera", program, inputs, outputs, before, after
    )

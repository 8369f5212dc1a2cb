"""The JSON files of an Axelera build: the manifest, and `model.json` for the device program."""

from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import msgspec

from edgerun.core.limits import MAX_TENSORS, read_text
from edgerun.errors import ModelError

MANIFEST_FILE = "manifest.json"
CLI_MANIFEST_FILE = "compiled_model_manifest.json"  # SDK 1.3 and 1.4, above CLI_FOLDER
CLI_FOLDER = "compiled_model"
PROGRAM_FILE = "model.json"
PACK_VERSION = 1

_Shape = Annotated[
    tuple[Annotated[int, msgspec.Meta(ge=1)], ...], msgspec.Meta(min_length=1, max_length=8)
]
Shapes = Annotated[tuple[_Shape, ...], msgspec.Meta(min_length=1, max_length=MAX_TENSORS)]
_Params = Annotated[tuple[tuple[float, float], ...], msgspec.Meta(max_length=MAX_TENSORS)]
_ADVICE = "Copy the whole folder that the compiler wrote."


class Manifest(msgspec.Struct, frozen=True):
    """Versions 1.0 and 1.1. The lists run in parallel, with one entry for each tensor."""

    model_lib_file: str
    input_shapes: Shapes
    output_shapes: Shapes
    input_dtypes: tuple[str, ...]
    output_dtypes: tuple[str, ...]
    quantize_params: _Params
    dequantize_params: _Params
    n_padded_ch_inputs: tuple[tuple[int, ...], ...]
    n_padded_ch_outputs: tuple[tuple[int, ...], ...]
    input_shapes_original: Shapes | None = None
    output_shapes_original: Shapes | None = None
    input_tensor_layout: str | None = None
    preprocess_graph: str | None = None
    postprocess_graph: str | None = None
    postamble_graph: str | None = None


class ModelJsonTensor(msgspec.Struct, frozen=True):
    name: str
    shape: _Shape
    dtype: str
    size: int


class ModelJson(msgspec.Struct, frozen=True):
    inputs: Annotated[tuple[ModelJsonTensor, ...], msgspec.Meta(max_length=MAX_TENSORS)]
    outputs: Annotated[tuple[ModelJsonTensor, ...], msgspec.Meta(max_length=MAX_TENSORS)]


def is_manifest(document: object) -> bool:
    """Other software has a manifest.json too: a browser extension's even has a version."""
    return isinstance(document, dict) and (
        "input_shapes" in document or isinstance(document.get("manifest_version"), str)
    )


def major_version(document: dict[str, Any]) -> str:
    return str(document.get("manifest_version", "1.0")).partition(".")[0]


def has_v1_keys(document: dict[str, Any]) -> bool:
    """Whether all that 1.1 says of the tensors is there, as it may be in 2.0."""
    required = [field.name for field in msgspec.structs.fields(Manifest) if field.required]
    return all(document.get(key) for key in (*required, "output_shapes_original"))


def is_uncompiled(document: dict[str, Any]) -> bool:
    """Whether this is the manifest that quantization leaves, before there is a program."""
    return major_version(document) == "1" and document.get("model_lib_file", True) in (None, "")


def resolve(manifest: Path, written: str) -> Path:
    """Where a file that the manifest names is, or else belongs.

    Only the base name counts: the rest is a path on the machine that compiled the model.
    """
    name = PureWindowsPath(written).name
    beside, below = manifest.parent / name, manifest.parent / CLI_FOLDER / name
    if beside.is_file():
        return beside
    return below if below.is_file() or manifest.name.lower() == CLI_MANIFEST_FILE else beside


class _Pool(msgspec.Struct):
    blob_file: str | None = None


class _Kernel(msgspec.Struct):
    name: str
    source_file: str | None = None


class _Program(msgspec.Struct):
    memory_pools: list[_Pool] = []
    kernels: list[_Kernel] = []


def check_program(model_json: Path) -> None:
    """Refuses a build that was copied without the files that the device needs."""
    if not model_json.is_file():
        raise ModelError(f"{model_json} is missing, and the Metis cannot run without it. {_ADVICE}")
    try:
        program = msgspec.json.decode(read_text(model_json), type=_Program, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(f"{model_json} is damaged: {error}. {_ADVICE}") from error
    folder = model_json.parent
    present = {file.name for file in folder.iterdir()}
    blobs = [pool.blob_file for pool in program.memory_pools if pool.blob_file]
    missing = [blob for blob in blobs if not (folder / blob).is_file()]
    for kernel in program.kernels:
        linked = any(name.startswith(kernel.name) and name.endswith(".elf") for name in present)
        if not linked and kernel.source_file not in present:
            missing.append(f"{kernel.name}.elf")
    if missing:
        raise ModelError(f"{model_json} needs {', '.join(missing)} beside it. {_ADVICE}")

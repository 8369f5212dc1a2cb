"""The SHA-256 of a model's files, whatever their names."""

import hashlib
from pathlib import Path

from edgerun.errors import ModelError
from edgerun.onnx_graph.constants import external_files

_BLOBS = (".bin", ".elf")  # the weights and kernels beside a program that is only a JSON index


def hash_files(*paths: Path, extra: bytes = b"") -> str:
    """Each file counts together with those that hold its weights."""
    digest = hashlib.sha256()
    try:
        for part in (part for path in paths for part in (path, *_weights_of(path))):
            with part.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename}: {error.strerror}.") from error
    digest.update(extra)
    return digest.hexdigest()


def _weights_of(path: Path) -> list[Path]:
    if path.suffix.lower() == ".json":
        return [file for file in sorted(path.parent.glob("[!.]*")) if file.suffix in _BLOBS]
    return external_files(path) if path.suffix.lower() == ".onnx" else []

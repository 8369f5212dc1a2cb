"""Tables of text embeddings, with which an image encoder classifies by prompts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from edgerun.core.arrays import Array, Floats
from edgerun.core.limits import MAX_TEXT_BYTES, read_text
from edgerun.core.saving import write_whole
from edgerun.errors import InputError, ModelError

TABLE_VERSION = 1
CLIP_LOGIT_SCALE = 100.0  # where training caps it, and where OpenAI's weights ended
MAX_LOGIT_SCALE = 10_000
_REMAKE = "Make it again with `edgerun prompts`."


class _Header(msgspec.Struct):
    version: int


class _File(_Header, forbid_unknown_fields=True):
    logit_scale: Annotated[float, msgspec.Meta(gt=0, le=MAX_LOGIT_SCALE)]
    prompts: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    embeddings: list[list[float]]


@dataclass(frozen=True)
class PromptTable:
    prompts: tuple[str, ...]
    embeddings: Floats  # a row of unit length for each prompt
    logit_scale: float = CLIP_LOGIT_SCALE

    def scores(self, embedding: Floats) -> Floats:
        """Each prompt's probability, in the table's order, for an embedding of any length."""
        return softmax(self.embeddings @ unit_length(embedding) * np.float32(self.logit_scale))


def unit_length(vectors: Array) -> Floats:
    """Along the last axis. A vector of zeros stays as it is."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12), np.float32)


def softmax(logits: Floats) -> Floats:
    powers: Floats = np.exp(logits - logits.max())
    powers /= powers.sum()
    return powers


def read_table(path: Path) -> PromptTable:
    text = read_text(path)
    try:
        if (version := msgspec.json.decode(text, type=_Header).version) != TABLE_VERSION:
            raise ModelError(
                f"{path} has version {version}, and this edgerun reads version {TABLE_VERSION}. "
                "Upgrade edgerun."
            )
        file = msgspec.json.decode(text, type=_File)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(f"{path} is not a table of prompts: {error}. {_REMAKE}") from error
    widths = sorted({len(row) for row in file.embeddings})
    if len(file.embeddings) != len(file.prompts) or len(widths) != 1:
        raise ModelError(
            f"{path} has {len(file.prompts)} prompts and {len(file.embeddings)} embeddings of "
            f"widths {widths}; expected one for each prompt, all of one width. {_REMAKE}"
        )
    embeddings = np.array(file.embeddings)
    for prompt, length in zip(file.prompts, np.hypot.reduce(embeddings, axis=1), strict=True):
        if abs(length - 1) > 0.01:
            raise ModelError(
                f"{path}: the embedding of {prompt!r} has length {length:.3g}, not 1. {_REMAKE}"
            )
    return PromptTable(file.prompts, unit_length(embeddings), file.logit_scale)


def write_table(table: PromptTable, path: Path, overwrite: bool = True) -> None:
    """With `overwrite=False`, an existing file is an error."""
    rows = table.embeddings.astype(float).round(7).tolist()
    text = msgspec.json.encode(_File(TABLE_VERSION, table.logit_scale, table.prompts, rows))
    if len(text) >= MAX_TEXT_BYTES:
        raise ModelError(
            f"A table of {len(rows)} prompts has {len(text):,} bytes; the limit is "
            f"{MAX_TEXT_BYTES:,}. Use fewer prompts."
        )
    try:
        write_whole(path, text + b"\n", overwrite)
    except InputError as error:
        raise ModelError(str(error)) from error

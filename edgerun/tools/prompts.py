"""Makes a table of prompts on a workstation, so that the board needs no text encoder."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from edgerun.core.arrays import Array, Floats
from edgerun.core.limits import read_text
from edgerun.errors import InputError, ModelError
from edgerun.onnx_graph.session import Graph
from edgerun.prompts import unit_length

_CLIP_CONTEXT = 77


class TextEncoder:
    """Runs an ONNX file that maps token ids, with an optional attention mask, to an embedding."""

    def __init__(self, network: Path, tokenizer: Path) -> None:
        self._tokenizer = _read_tokenizer(tokenizer)
        self._graph = Graph(network, threads=0)
        inputs = self._graph.inputs
        self._is_mask = ["mask" in port.name.lower() for port in inputs]
        if self._is_mask.count(False) != 1 or any(
            len(port.shape) != 2 or (port.dtype.kind not in "iu" and not is_mask)
            for port, is_mask in zip(inputs, self._is_mask, strict=True)
        ):
            taken = ", ".join(f"{port.name} {port.dtype} {port.shape}" for port in inputs)
            raise ModelError(
                f"{network} takes {taken}; expected token ids of shape (batch, tokens) and at "
                "most an attention mask. Export the text encoder alone."
            )
        self._batch, self._context = inputs[self._is_mask.index(False)].shape

    def embed(self, text: str) -> Floats:
        ids, mask = self._tokens(text)
        outputs = self._graph.run([mask if is_mask else ids for is_mask in self._is_mask])
        vectors = [output[0] for output in outputs if output.ndim == 2]
        if len(vectors) != 1:
            raise ModelError(
                f"{self._graph.name} gives {[output.shape for output in outputs]}; expected one "
                "output of shape (batch, width). Export the text encoder with its projection."
            )
        if not (np.isfinite(vectors[0]).all() and vectors[0].any()):
            raise ModelError(
                f"{self._graph.name} gives NaN or zeros for {text!r}. Export it again."
            )
        return unit_length(vectors[0])

    def _tokens(self, text: str) -> tuple[Array, Array]:
        tokens = self._tokenizer.encode(text).ids
        count, most = len(tokens), self._context or _CLIP_CONTEXT
        if not 0 < count <= most:
            raise InputError(f"{text!r} has {count} tokens; the text encoder takes 1 to {most}.")
        # CLIP reads its answer at the end token and never looks ahead, so any padding serves.
        ids, mask = np.zeros((2, self._batch or 1, self._context or count), np.int64)
        ids[:, :count] = tokens
        mask[:, :count] = 1
        return ids, mask


def _read_tokenizer(path: Path) -> Any:
    """Load it with padding and truncation off, since truncation would cut prompts unnoticed."""
    text = read_text(path)
    try:
        settings = {**json.loads(text), "padding": None, "truncation": None}
        tokenizer = Tokenizer.from_str(json.dumps(settings))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from 1.0 on
    except Exception as error:  # tokenizers raises nothing more specific
        raise ModelError(
            f"Cannot read the tokenizer {path}: {error}. Pass the model's tokenizer.json."
        ) from error


def check_prompts(prompts: Sequence[str], templates: Sequence[str]) -> None:
    if not prompts or not all(prompts):
        raise InputError("Give at least one prompt, as arguments or with --file, and no empty one.")
    if repeated := [prompt for prompt, count in Counter(prompts).items() if count > 1]:
        raise InputError(f"{repeated[0]!r} is given twice, which would halve its score.")
    for template in templates:
        if "{}" not in template:
            raise InputError(f"The template {template!r} needs {{}} where the prompt goes.")


def embed_prompts(encoder: TextEncoder, prompts: Iterable[str], templates: Sequence[str]) -> Floats:
    """A row for each prompt: the mean of its embeddings in all templates, at unit length."""
    rows = [
        np.mean([encoder.embed(template.replace("{}", prompt)) for template in templates], axis=0)
        for prompt in prompts
    ]
    return unit_length(np.array(rows))

"""The file that `fix` reads, its inputs' shapes, and the file that it writes."""

import filecmp
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import ModelProto, TensorProto, helper

from edgerun.core.arrays import Shape
from edgerun.core.config import CONFIG_FILE, Settings, encode_config
from edgerun.core.saving import check_output, is_pipe
from edgerun.errors import ModelError
from edgerun.loading.files import follow_link
from edgerun.loading.settings_files import own_settings_file, read_settings, settings_files
from edgerun.onnx_graph.editing import mend_batch_norms
from edgerun.onnx_graph.files import read_model, weight_files
from edgerun.onnx_graph.protos import (
    STANDARD_DOMAINS,
    declared_shape,
    nested_graphs,
    opset_of,
    stored_tensors,
)

_SIDECARS = ("config.json", "preprocessor_config.json")
Shapes = Mapping[str, Sequence[int]] | Sequence[int]  # by input's name, or of the only input


@dataclass(frozen=True)
class FileFacts:
    """What `load_model` discards about a file: its precision, weight files and header."""

    float16: bool
    weight_files: list[Path]
    header: ModelProto  # all but the graph
    mended_norms: int  # see `mend_batch_norms`

    @classmethod
    def read(cls, path: Path) -> "FileFacts":
        model = read_model(path)
        types = {tensor.data_type for tensor in stored_tensors(model)}
        for graph in nested_graphs(model.graph):
            types |= {a.i for node in graph.node for a in node.attribute if a.name == "to"}
            types |= {v.type.tensor_type.elem_type for v in (*graph.input, *graph.output)}
        header = ModelProto(**{f.name: v for f, v in model.ListFields() if f.name != "graph"})
        float16 = TensorProto.FLOAT16 in types
        return cls(float16, weight_files(model, path), header, mend_batch_norms(model))


def check_destination(out: Path, sources: Sequence[Path], overwrite: bool) -> None:
    if out.is_dir():
        raise ModelError(f"{out} is a folder. Name the file to write, such as {out / 'out.onnx'}.")
    if not out.parent.is_dir():
        raise ModelError(f"The folder {out.parent} does not exist. Create it first.")
    for source in sources:
        if out.exists() and out.samefile(source):
            raise ModelError(
                f"Writing {out} would overwrite the model's own {source.name}. Choose another name."
            )
    check_output(out, overwrite)


def settings_to_copy(path: Path, out: Path) -> bytes | None:
    """What the NAME.edgerun.toml of `out` has to hold, if `path` has one and `out` lacks it."""
    files = [file for file in settings_files(path) if file.name != CONFIG_FILE]
    if not files or is_pipe(out):
        return None
    config = Settings.merge(read_settings(files)).config
    # A plain copy keeps the comments, but a relative path in it would point elsewhere.
    is_portable = len(files) == 1 and config.prompts is None
    content = files[0].read_bytes() if is_portable else encode_config(config)
    copy = own_settings_file(out)
    return None if copy.is_file() and copy.read_bytes() == content else content


def settings_notes(path: Path, out: Path) -> list[str]:
    """A note for each file that serves only one of `path` and `out`.

    A folder's files are not copied, since they would apply to every model in the other folder.
    """
    applying = settings_files(path)
    shared = [file for file in applying if file.name == CONFIG_FILE]
    sidecars = [follow_link(path).with_name(name) for name in _SIDECARS]
    notes = [
        f"{old} holds settings of this model, and does not lie beside {out}. Copy it there, or "
        "`predict`, `pack` and `split` will lack them."
        for old, new in ((file, out.with_name(file.name)) for file in (*shared, *sidecars))
        if old.is_file() and not (new.is_file() and filecmp.cmp(old, new, shallow=False))
    ]
    if (own := own_settings_file(out)).is_file():
        notes.append(
            f"{own} holds its settings, copied from those of {path.name}."
            if applying != shared
            else f"{own} was there already and applies to {out.name}. Check that it is meant to."
        )
    return notes


def input_shapes(model: ModelProto, given: Shapes | None) -> dict[str, Shape]:
    """The shape of each input: as given, or as declared with an open batch set to 1."""
    declared = {value.name: declared_shape(value) for value in model.graph.input}
    if given is not None and not isinstance(given, Mapping):
        if len(declared) != 1:
            raise ModelError(f"The inputs are {list(declared)}; name each: --shape NAME=1,3,H,W.")
        given = dict.fromkeys(declared, given)
    given = given or {}
    if unknown := [name for name in given if name not in declared]:
        raise ModelError(f"The model has no input {unknown[0]!r}; it has {list(declared)}.")
    shapes = {}
    for name, sizes in declared.items():
        text = ",".join("?" if size is None else str(size) for size in sizes)
        if name not in given and None in sizes[1:]:
            raise ModelError(
                f"Input {name} has the open shape {text}. Give its sizes: --shape {name}="
                + ",".join([str(sizes[0] or 1), *text.split(",")[1:]])
            )
        shape = shapes[name] = tuple(given.get(name, [size or 1 for size in sizes]))
        if len(shape) != len(sizes) or any(
            size < 1 or fixed not in (None, size) for fixed, size in zip(sizes, shape, strict=True)
        ):
            raise ModelError(
                f"Input {name} has the shape {text}, which {','.join(map(str, shape))} does not "
                "fit. Only open axes can be set; for another size, export the model again."
            )
    return shapes


def check_size(paths: Sequence[Path], widened: bool) -> None:
    size = sum(path.stat().st_size for path in paths) * (2 if widened else 1)
    if size > onnx.checker.MAXIMUM_PROTOBUF:
        raise ModelError(
            f"{paths[0]} would take {size:,} bytes as one float32 file; ONNX's limit is "
            f"{onnx.checker.MAXIMUM_PROTOBUF:,}. Export a smaller model, or a part of this one."
        )


def restore_header(model: ModelProto, header: ModelProto) -> None:
    """Put back the metadata that onnxslim drops, and set the oldest IR version that fits."""
    for field in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        setattr(model, field, getattr(header, field))
    del model.metadata_props[:]
    model.metadata_props.extend(header.metadata_props)
    standard = helper.make_opsetid("", opset_of(model))
    used = {node.domain for node in model.graph.node}.difference(STANDARD_DOMAINS)
    others = [entry for entry in model.opset_import if entry.domain in used]
    del model.opset_import[:]
    model.opset_import.extend([standard, *others])
    model.ir_version = helper.find_min_ir_version_for([standard])

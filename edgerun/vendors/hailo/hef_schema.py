"""The few fields of a HEF's protobuf that edgerun reads. The parser skips all others."""

from functools import cache
from typing import Any

from edgerun.errors import ModelError

Message = Any  # its class is made at run time

# Each field is "number name type"; a * makes it repeated.
_SCHEMA = {
    "Root": "1 header Header, 2 groups *Group, 5 required *Extension, 6 optional *Extension",
    "Header": "1 architecture uint32, 3 compiler string",
    "Extension": "1 id uint32, 2 description string",
    # A core op has the same numbering as a group, so one message serves for both.
    "Group": "1 metadata Metadata, 3 contexts *Context, 4 output_order *string, 5 fused Fused,"
    "7 layouts *Layout, 8 ops *Op, 9 links *Link",
    "Layout": "1 group Group",
    "Metadata": "1 name string, 3 transposed bool",
    "Fused": "1 present bool, 2 output_order *string, 3 layers *FusedLayer",
    "FusedLayer": "1 layer Layer, 3 nms ChipNms",
    "Context": "3 metadata ContextMetadata",
    "ContextMetadata": "2 edges *Edge",
    # `pad` is listed as repeated so that pad 0 differs from no pad.
    "Edge": "1 is_output bool, 3 layer Layer, 4 mux Mux, 8 planes Planes, 5 switch Switch,"
    "7 pad *uint32",
    "Switch": "3 is_internal bool",
    "Mux": "5 members *Member",
    "Member": "1 layer Layer, 2 mux Mux",
    "Planes": "1 name string, 2 kind uint32, 3 members *Member, 4 height uint32, 5 width uint32,"
    "6 channels uint32",
    "Layer": "1 name string, 2 base Base, 3 quantization Quantization, 6 transposed bool",
    "Base": "1 height uint32, 3 width uint32, 5 channels uint32, 7 format uint32, 11 extra Extra,"
    "12 value_bytes uint32, 14 argmax bool, 2 padded_height uint32, 4 padded_width uint32,"
    "6 padded_channels uint32",
    "Extra": "1 nms ChipNms",
    "ChipNms": "2 classes uint64, 3 boxes uint64, 5 is_split bool, 6 whole Whole, 7 factor uint64",
    "Whole": "3 name string",
    "Quantization": "1 zero_point float, 2 scale float, 5 zero_points *double, 6 scales *double",
    "Link": "1 source uint32, 2 destination uint32",
    "Op": "1 name string, 2 inputs *Pad, 3 outputs *Pad, 4 core Group, 5 nms Nms, 6 logits Logits",
    "Pad": "1 index uint32, 2 name string, 3 order uint32, 8 type uint32",
    "Logits": "1 kind uint32",
    "Nms": "1 score double, 2 iou double, 3 max_per_class uint32, 4 classes uint32,"
    "5 removes_background bool, 6 background uint32, 13 boxes_only bool, 7 yolov5 V5, 8 yolox X,"
    "9 ssd Sized, 10 iou_only Sized, 11 yolov5_seg V5Seg, 12 yolov8 V8",
    "Sized": "1 height double, 2 width double",
    "V5": "1 height double, 2 width double, 4 levels *AnchorLevel",
    "V5Seg": "1 height double, 2 width double, 3 levels *AnchorLevel, 4 prototypes Prototypes,"
    "5 mask_threshold double",
    "V8": "1 height double, 2 width double, 4 levels *SplitLevel",
    "X": "1 height double, 2 width double, 3 levels *SplitLevel",
    "Prototypes": "3 name string",
    "AnchorLevel": "2 heights *uint32, 3 widths *uint32, 4 stride uint32, 5 pad uint32",
    "SplitLevel": "1 stride uint32, 2 boxes uint32, 3 scores uint32, 4 objectness uint32",
    # For writing a file back. What these do not name is kept byte for byte, which a reading
    # through "Root" would not do.
    "Editable": "2 groups *EditableGroup",
    "EditableGroup": "4 output_order *string, 8 ops *EditableOp",
    "EditableOp": "5 nms bytes",
}


def parse_root(protobuf: bytes) -> Message:
    return _parse("Root", protobuf)


def parse_editable(protobuf: bytes) -> Message:
    return _parse("Editable", protobuf)


def _parse(name: str, protobuf: bytes) -> Message:
    from google.protobuf.message import DecodeError

    try:
        return _classes()[f"edgerun.{name}"].FromString(protobuf)
    except (DecodeError, UnicodeDecodeError) as error:
        raise inconsistent("its metadata cannot be decoded") from error


def inconsistent(cause: str) -> ModelError:
    """The error for a file that makes no sense although its checksum is right."""
    return ModelError(f"This is not a valid HEF: {cause}. Compile the model again.")


@cache
def _classes() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(
        name="edgerun/hef.proto", package="edgerun", syntax="proto3"
    )
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, name, kind in map(str.split, fields.split(",")):
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            kind = kind.removeprefix("*")
            if kind in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".edgerun.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])

"""The enums, exceptions and statuses of `hailo_platform`, as each release has them."""

from enum import Enum, IntEnum

FormatType = Enum("FormatType", "AUTO UINT8 UINT16 FLOAT32", start=0)
HailoSchedulingAlgorithm = Enum("HailoSchedulingAlgorithm", "NONE ROUND_ROBIN", start=0)
DeviceArchitectureTypes = IntEnum(
    "DeviceArchitectureTypes",
    "HAILO8_A0 HAILO8 HAILO8L HAILO15H HAILO15L HAILO15M HAILO10H",
    start=0,
)
_ORDERS = (
    "AUTO NHWC NHCW FCR F8CR NHW NC BAYER_RGB 12_BIT_BAYER_RGB HAILO_NMS RGB888 NCHW YUY2 NV12 "
    "NV21 YYUV YYVU RGB4 I420 YYYYUV HAILO_NMS_WITH_BYTE_MASK HAILO_NMS_ON_CHIP "
    "HAILO_NMS_BY_CLASS HAILO_NMS_BY_SCORE"
)
_LOG = "See hailort.log for more information"
# Statuses with a class of their own; the others raise the base class.
CLASSES = {
    2: ("HailoRTInvalidArgumentException", f"Invalid argument. {_LOG}"),
    4: ("HailoRTTimeout", "Received a timeout - hailort has failed because a timeout had occurred"),
    6: ("HailoRTInvalidOperationException", f"Invalid operation. {_LOG}"),
    26: ("HailoRTInvalidHEFException", f"Invalid HEF. {_LOG}"),
    36: (
        "HailoRTDriverOperationFailedException",
        "Failure in hailort driver ioctl. run 'dmesg | grep hailo' for more information",
    ),
    61: ("HailoRTNotFoundException", f"Item not found. {_LOG}"),
    63: ("HailoRTStreamAborted", "Stream was aborted"),
    93: ("HailoRTHEFNotCompatibleWithDevice", f"HEF file is not compatible with device. {_LOG}"),
}
NAMES = {
    3: "OUT_OF_HOST_MEMORY",
    5: "INSUFFICIENT_BUFFER",
    8: "INTERNAL_FAILURE",
    13: "OPEN_FILE_FAILURE",
    16: "UNSUPPORTED_FW_VERSION",
    36: "PCIE_DRIVER_FAIL",
    64: "DRIVER_NOT_INSTALLED",
    73: "DEVICE_IN_USE",
    74: "OUT_OF_PHYSICAL_DEVICES",
    76: "INVALID_DRIVER_VERSION",
    77: "RPC_FAILED",
    81: "OUT_OF_HOST_CMA_MEMORY",
    82: "QUEUE_IS_FULL",
    91: "HEF_FILE_CORRUPTED",
    92: "HEF_NOT_SUPPORTED",
    93: "HEF_NOT_COMPATIBLE_WITH_DEVICE",
}


class HailoRTException(Exception):
    pass


class HailoRTStatusException(Exception):
    """What the native module raises. It becomes the cause, but `Device` lets it through."""


def format_orders(release):
    orders = {name: value for value, name in enumerate(_ORDERS.split())}
    if release < (4, 20):
        return Enum("FormatOrder", {name: value for name, value in orders.items() if value < 21})
    if release >= (4, 21):
        del orders["HAILO_NMS"]
    return Enum("FormatOrder", orders)


def exception_classes(release):
    """By status."""
    since = {36: (4, 20), 93: (4, 21)}
    return {
        status: type(name, (HailoRTException,), {})
        for status, (name, _) in CLASSES.items()
        if release >= since.get(status, ())
    }

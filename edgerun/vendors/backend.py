"""What every backend offers: device bytes in, device bytes out."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Protocol, TypeVar

import msgspec

from edgerun.core.arrays import Array
from edgerun.core.validation import explain
from edgerun.errors import DeviceError

Threads = Annotated[int, msgspec.Meta(ge=0, le=1024)]  # of onnxruntime; 0 uses every core


class DeviceOptions(msgspec.Struct, forbid_unknown_fields=True):
    """The base of a vendor's schema for `device_options`. Give every field a default."""


_Options = TypeVar("_Options", bound=DeviceOptions)


class Backend(Protocol):
    @property
    def device(self) -> str:
        """Where frames run, such as "cpu", "emulator" or "axelera:metis-0:1:0"."""

    @property
    def capacity(self) -> int:
        """How many frames the device takes at once. Changes as cores come and go."""

    @property
    def parallel(self) -> int:
        """How many of those really compute at once, while the rest queue."""

    @property
    def hung(self) -> int:
        """How many instances were left inside a vendor call that overran. Outlives `close`."""

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        """Run one frame and wait for it. Calls from several threads keep the device full.

        `inputs` has a buffer of `frame.shape` for each of the spec's fed inputs, which the runtime
        may overwrite. The result has one for each output and is the caller's. Either sequence may
        be a `Loan`, so hold the sequence itself for as long as its arrays are in use.

        `wait_for_batch` says that more frames are coming, so a batch may wait briefly to fill.
        """

    def acquire_free_devices(self) -> None:
        """Also take the machine's other free cards, unless a device or `cores` was chosen.

        Only the first call looks for them. Safe while frames run.
        """

    def close(self) -> None:
        """Release the device and fail the frames that wait for it. Repeatable."""


def parse_device_options(values: Mapping[str, Any], schema: type[_Options]) -> _Options:
    try:
        return msgspec.convert(values, schema)
    except msgspec.ValidationError as error:
        names = ", ".join(schema.__struct_fields__) or "none"
        cause = explain(error, schema)
        raise DeviceError(f"device_options: {cause}. This device takes {names}.") from error

"""All that the rest of edgerun asks of one kind of device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from edgerun.core.arrays import Array
from edgerun.core.config import Config, Settings
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.decode.family import Family
from edgerun.emulation.backend import emulate_build
from edgerun.errors import DeviceError
from edgerun.vendors.backend import Backend, DeviceOptions, parse_device_options
from edgerun.vendors.diagnoses import Diagnoses
from edgerun.vendors.repository import ModelRepository

NmsEmulator = Callable[[Sequence[Array]], Array]  # the hidden heads' buffers to the NMS output's


class FrameError(DeviceError):
    """A frame failed for what is in it. The device is sound, so it is not reopened."""


class DeviceReset(DeviceError):
    """A frame was lost when another's fault reset the chip. The backend reopens by itself."""


@dataclass(frozen=True)
class OpenRequest:
    """How the user asked for a model to be opened, on its device or in the emulator."""

    settings: Settings
    options: Mapping[str, Any]  # `device_options`; they are checked before a vendor gets them
    device_id: str | None = None  # what follows the colon in `device=`
    timeout: float = 10.0  # seconds
    thresholds: tuple[float, float] = (0.25, 0.45)  # score and IoU, for a runtime's own NMS
    preprocess_defaults: Config = Config()  # the head family's  # noqa: RUF009 - frozen


class Vendor(ABC):
    """A subclass sets `name`, `formats` and `suffixes`, and writes `read` and `open`.

    The rest has defaults that suit a model in one file. Import the vendor's own package only
    inside the methods that need a device, since every vendor is loaded on every machine.
    """

    name: str  # as in `device=`
    formats: tuple[str, ...]  # the values of `ModelSpec.format` that run on this device
    suffixes: tuple[str, ...]  # of its files: in lower case, with the dot
    options: type[DeviceOptions] = DeviceOptions  # for the device and its emulator alike
    families: tuple[Family, ...] = ()  # decoders of outputs in the vendor's own format
    is_accelerator = True

    @property
    def file_kinds(self) -> str:
        """Its files, as an error message lists them."""
        return f"a {' or '.join(self.suffixes)} file"

    def claims(self, path: Path) -> bool:
        """Whether `read` should be given this existing file or folder."""
        return path.suffix.lower() in self.suffixes and path.is_file()

    @abstractmethod
    def read(
        self, path: Path, options: Mapping[str, Any], size: tuple[int, int] | None
    ) -> ModelSpec:
        """Describe a model without a device, or raise `ModelError`.

        `options` are the `device_options`, not yet checked. `size` is the height and width for a
        file that leaves them open.
        """

    def with_tail(self, spec: ModelSpec, tail: str) -> ModelSpec:
        """The model as it runs under this value of `tail=`, or else `ModelError`.

        For "kernel", a vendor whose runtime decodes the heads itself gives those heads as the
        outputs, and what it knows of them as metadata. For "auto" it may.
        """
        return spec

    @cached_property
    def repository(self) -> ModelRepository:
        """Its models by name. By default those in the user's folders, named after their files."""
        return ModelRepository(
            device=self.name,
            is_fitted=lambda: False,
            names_of=lambda path: [path.stem] if self.claims(path) else [],
            how_to_get=f"Put {self.file_kinds} named {{name}} in one of those folders.",
        )

    def find_builds(self, folder: Path) -> dict[Path, Path]:
        """Its compiled models in a split folder: the file that marks each, and what to `read`."""
        return {path: path for path in visible_paths(folder, "**/*") if self.claims(path)}

    def node_names(self, spec: ModelSpec) -> Mapping[str, set[str]]:
        """For each device tensor, the ONNX nodes that it came from, if the build records them."""
        return {}

    def check_options(self, spec: ModelSpec, options: Mapping[str, Any]) -> None:
        """Refuse `device_options` that are invalid, or that cannot apply to this model."""
        parse_device_options(options, self.options)

    @abstractmethod
    def open(self, spec: ModelSpec, request: OpenRequest) -> Backend:
        """Load the model on the device. Called again after a fault, once the old one is closed."""

    def emulate(
        self, spec: ModelSpec, network: Path, request: OpenRequest, threads: int
    ) -> Backend:
        """A backend that computes the device's bytes with the float ONNX file `network`."""
        return emulate_build(spec, network, request.settings, threads)

    def emulated_outputs(self, spec: ModelSpec) -> tuple[TensorSpec, ...]:
        """One frame of each of `spec.chip_outputs`, with the float network's source shape."""
        return tuple(tensor.frame for tensor in spec.chip_outputs)

    def emulate_nms(self, spec: ModelSpec, thresholds: tuple[float, float]) -> NmsEmulator | None:
        """What the runtime does for `spec.nms`, or None if that is not modelled."""
        return None

    def temperatures(self, device_ids: str) -> dict[str, float]:
        """Degrees Celsius for each chip that tells. Called while frames run.

        `device_ids` is what follows the colon in an open backend's `device`.
        """
        return {}

    def diagnoses(self) -> Diagnoses | None:
        """Its checks for `edgerun doctor`."""
        return None


def visible_paths(folder: Path, pattern: str) -> list[Path]:
    """The sorted matches of `pattern`, without hidden files and those in hidden folders."""
    return sorted(
        path
        for path in folder.glob(pattern)
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )

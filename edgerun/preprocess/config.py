"""How the network wants its pictures, from the settings, its quantization and its weights."""

from dataclasses import dataclass

import msgspec
import numpy as np

from edgerun.core.arrays import Floats
from edgerun.core.config import Channels, Config, Fit, Recipe, Resample, Settings
from edgerun.core.spec import ModelSpec, TensorSpec
from edgerun.errors import ModelError
from edgerun.onnx_graph.constants import first_convolution
from edgerun.onnx_graph.session import Graph

LETTERBOX_GREY = 114
PADDED_FITS = ("letterbox", "corner", "height")
_USUAL_CROP = 0.875
_BYTES_STD = 0.03  # between the 1 / 255 of plain pixels and the 0.22 of ImageNet
_NEAR = 0.08  # of the range; ImageNet's and CLIP's normalizations lie 0.10 apart
_NEAR_ONE, _NEAR_255 = 45, 90  # a gain between them decides nothing


@dataclass(frozen=True)
class Normalization:
    """input = (pixel / 255 - mean) / std, with one value for all channels or one for each."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def table(self, channels: int) -> Floats:
        """(channels, 256): the network's input for every pixel value, in float32 as it is run."""
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        values = (np.arange(256, dtype=np.float32)[:, None] / np.float32(255) - mean) / std
        if self == RAW_PIXELS:
            values = np.round(values)
        return np.broadcast_to(values, (256, channels)).T.astype(np.float32)

    @property
    def gives_bytes(self) -> bool:
        """Whether the network gets values near 255, and not near 1."""
        return max(self.std) < _BYTES_STD

    def __str__(self) -> str:
        return _KNOWN.get(self, f"mean {list(self.mean)} and std {list(self.std)}")


UNIT = Normalization((0.0,), (1.0,))
RAW_PIXELS = Normalization((0.0,), (1 / 255,))
IMAGENET = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CLIP = Normalization((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))
SIGNED = Normalization((0.5,), (0.5,))
RECIPES: dict[Recipe, Normalization] = {
    "imagenet": IMAGENET,
    "clip": CLIP,
    "unit": UNIT,
    "signed": SIGNED,
    "bytes": RAW_PIXELS,
}
_KNOWN = {
    UNIT: "pixels scaled to 0..1",
    RAW_PIXELS: "pixels as they are, 0..255",
    IMAGENET: "ImageNet's mean and std",
    CLIP: "CLIP's mean and std",
    SIGNED: "pixels scaled to -1..1",
}


@dataclass(frozen=True)
class PreprocessConfig:
    fit: Fit
    channels: Channels
    normalization: Normalization
    crop: float = 1.0  # the share of the short side that fit="crop" keeps
    resample: Resample = "linear"
    fill: int = LETTERBOX_GREY


def infer_preprocessing(
    picture: TensorSpec,
    device: TensorSpec,
    graph: Graph | None,
    defaults: Config,
    settings: Settings,
    likeliest: Recipe = "unit",
    takes_bytes: bool | None = None,
) -> PreprocessConfig:
    """From the settings, else the input's quantization, else the family's convention.

    Args:
        picture: Becomes `device` through `graph`, if any.
        defaults: The family's. They have a `mean` and `std` only where its own code fixes them.
        likeliest: What to suggest if nothing settles the normalization.
        takes_bytes: Whether the weights are made for values near 255, where they show it.
    """
    assert picture.grid is not None
    count = picture.grid[2]
    usual = stated_normalization(defaults, 3)
    usual = usual if usual and len(usual.mean) in (1, count) else None
    normalization = stated_normalization(settings.config, count)
    if normalization is None and device.is_quantized:
        normalization = _from_range(picture, device, graph, usual, likeliest, settings)
    if normalization is None and usual and takes_bytes in (None, usual.gives_bytes):
        normalization = usual
        settings.assumed["normalization"] = f"{usual}, as is usual for this kind of network"
    if normalization is None:
        reason = "Nothing says how the network's pixels are scaled"
        if usual:
            reason = f"Such networks usually take {usual}, but this one's weights rule that out"
            likeliest = "imagenet"
        # TensorFlow's models mostly take -1..1.
        if picture.channels_last and likeliest == "imagenet":
            likeliest = "signed"
        recipe = "bytes" if takes_bytes else likeliest
        recipe = recipe if len(RECIPES[recipe].mean) in (1, count) else "unit"
        settings.require(reason, {"preprocess": recipe})
        normalization = RECIPES[recipe]
    # A network of another scale than its family's was not trained by that family's code.
    is_usual = usual is None or usual.gives_bytes == normalization.gives_bytes
    channels = settings.config.channels or (defaults.channels if is_usual else None)
    if settings.config.preprocess:  # a recipe's mean and std are in RGB order
        ordered = msgspec.structs.replace(settings.config, channels=channels)
        normalization = stated_normalization(ordered, count) or normalization
    return _preprocessing(defaults, channels, normalization, settings)


def folded_preprocessing(defaults: Config, settings: Settings) -> PreprocessConfig:
    """For a device that normalizes by itself. `mean` and `std` then only tell the emulator how."""
    # A build without that normalization would look the same.
    if "normalization" not in settings.inferred:
        settings.assumed["normalization"] = "folded into the build, whose input ranges over 0..255"
    return _preprocessing(defaults, "rgb", RAW_PIXELS, settings)


def check_folded(pixels: TensorSpec, unfolded: TensorSpec, settings: Settings) -> None:
    """A split folder records what its build applies, and no setting can change that."""
    settings.inferred["normalization"] = "folded into the build, as split.json records"
    channels = pixels.frame.shape[-1] if unfolded.is_per_channel else 1
    if (stated := stated_normalization(settings.config, channels)) is None:
        return
    codes = np.linspace(0, 255, 256)[:, None] / pixels.scale + pixels.zero_point
    folded = (codes - unfolded.zero_point) * unfolded.scale
    if not np.allclose(folded, stated.table(channels).T, atol=1e-3):
        origin = next(filter(None, map(settings.origins.get, ("mean", "std", "preprocess"))))
        raise ModelError(
            f"{origin} asks for {stated}, but split.json records another normalization as folded "
            "into the build. Split and compile again with that `mean` and `std`."
        )


def _preprocessing(
    defaults: Config,
    channels: Channels | None,
    normalization: Normalization,
    settings: Settings,
) -> PreprocessConfig:
    config = settings.config
    fit = config.fit or ("crop" if config.crop else defaults.fit) or "stretch"
    origin = settings.origins.get("crop")
    if fit != "crop" and (config.crop or 1) < 1 and origin in ("config=", settings.origins["fit"]):
        raise ModelError(f'{origin} sets `crop`, which needs fit = "crop", not {fit!r}.')
    origin = settings.origins.get("fill")
    if (
        fit not in PADDED_FITS
        and origin
        and origin in ("config=", settings.origins.get("fit", origin))
    ):
        raise ModelError(f'{origin} sets `fill`, which needs fit = "letterbox" or "corner".')
    crop = 1.0 if config.preprocess == "clip" else defaults.crop or _USUAL_CROP
    preprocessing = PreprocessConfig(
        fit,
        config.channels or channels or "rgb",
        normalization,
        (config.crop or crop) if fit == "crop" else 1.0,
        config.resample or defaults.resample or "linear",
        next(level for level in (config.fill, defaults.fill, LETTERBOX_GREY) if level is not None),
    )
    matters = {
        "fit": not config.crop,
        "channels": True,
        "crop": fit == "crop",
        "resample": defaults.resample,
        "fill": fit in PADDED_FITS and defaults.fill is not None,
    }
    for name in matters:
        if matters[name] and name not in settings.origins:
            value = getattr(preprocessing, name)
            settings.assumed[name] = f"{value}, as is usual for this kind of network; set `{name}`"
    return preprocessing


def stated_normalization(config: Config, channels: int) -> Normalization | None:
    """`mean` and `std` are in the network's order of colours, and override those of the recipe."""
    if config.preprocess is None and config.mean is None and config.std is None:
        return None
    recipe, step = RECIPES[config.preprocess or "unit"], -1 if config.channels == "bgr" else 1
    mean = np.atleast_1d(recipe.mean[::step] if config.mean is None else config.mean)
    std = np.atleast_1d(recipe.std[::step] if config.std is None else config.std)
    if not {len(mean), len(std)} <= {1, channels}:
        raise ModelError(
            f"`mean` and `std` need 1 or {channels} values, not {len(mean)} and {len(std)}."
        )
    if not (np.all(np.abs(mean) <= 1) and np.all((std > 1e-6) & (std <= 2))):
        raise ModelError(
            f"mean {mean.tolist()} and std {std.tolist()} do not fit input = (pixel / 255 - mean) "
            "/ std. If they are in pixel units, divide both by 255."
        )
    return Normalization(tuple(mean.tolist()), tuple(std.tolist()))


def _from_range(
    picture: TensorSpec,
    device: TensorSpec,
    graph: Graph | None,
    usual: Normalization | None,
    likeliest: Recipe,
    settings: Settings,
) -> Normalization:
    """Calibration saw nearly black to nearly white, so the range reveals the normalization."""
    assert picture.grid is not None
    assert device.real_range is not None
    (low, high), channels = device.real_range, picture.grid[2]

    def mismatch(candidate: Normalization) -> float:
        ends = candidate.table(channels)[:, [0, 255]].T
        if graph is not None:
            shape = (channels,) if picture.channels_last else (channels, 1, 1)
            flats = [np.broadcast_to(end.reshape(shape), picture.shape) for end in ends]
            ends = np.stack([graph.run([flat])[0] for flat in flats])
        black, white = float(ends.min()), float(ends.max())
        return max(abs(black - low), abs(white - high)) / max(white - black, 1e-9)

    known = [*_KNOWN, usual] if usual else _KNOWN
    errors = {each: mismatch(each) for each in known if len(each.mean) in (1, channels)}
    best = min(errors, key=errors.__getitem__)
    # A range cannot tell a family's normalization from a similar one, such as ImageNet's in BGR.
    if usual and usual not in _KNOWN and errors[usual] <= max(_NEAR, errors[best]):
        best = usual
    # Calibration pictures that lack pure colours can make ImageNet's range look like CLIP's.
    favourite = CLIP if likeliest == "clip" else IMAGENET
    if {best, favourite} == {IMAGENET, CLIP} and errors[favourite] <= _NEAR:
        best = favourite
    if errors[best] > 0.25:
        raise ModelError(
            f"The input is quantized for values from {low:.3g} to {high:.3g}, which matches no "
            "usual normalization of a picture. Set `mean` and `std` in config=, or use model.run."
        )
    settings.inferred["normalization"] = f"{best}, from the input's range {low:.3g}..{high:.3g}"
    return best


def takes_bytes(spec: ModelSpec) -> bool | None:
    """Whether the network was trained on values near 255, or near 1. None if it does not show.

    Training leaves the first convolution's outputs with a spread near 1. So if a picture in 0..1
    gives a spread a hundred times smaller, the network was trained on 0..255. docs/settings.md has
    the measurements.
    """
    gain = input_gain(spec)
    return None if gain is None or _NEAR_ONE < gain < _NEAR_255 else gain >= _NEAR_255


def input_gain(spec: ModelSpec) -> float | None:
    """One over the median spread of the first convolution's channels, for a picture in 0..1."""
    tensor = spec.inputs[0]
    if spec.format != "onnx" or tensor.dtype.kind != "f":
        return None
    if not (stem := first_convolution(spec.program, tensor.name)):
        return None
    try:
        graph = Graph(stem, optimize=False)
        if len(graph.inputs) != 1:
            return None
        (features,) = graph.run([_photo_like(tensor)])
    except ModelError:  # its weights lie in another file, or an operator is the file's own
        return None
    spread = float(np.median([channel.std() for channel in features[0]]))
    return 1 / spread if spread > 0 else None


def _photo_like(tensor: TensorSpec) -> Floats:
    """Patches of every size, which have a photo's contrast and differ more in light than in hue."""
    assert tensor.grid is not None
    (height, width, channels), random = tensor.grid, np.random.default_rng(0)
    picture = np.full((channels, height, width), 0.45, np.float32)
    for side in (2, 4, 8, 16, 32):
        cells = -(-height // side), -(-width // side)
        patches = random.normal(0, 0.1, cells) + random.normal(0, 0.035, (channels, *cells))
        picture += patches.astype(np.float32).repeat(side, 1).repeat(side, 2)[:, :height, :width]
    picture = picture.clip(0, 1)[None]
    return np.moveaxis(picture, 1, -1) if tensor.channels_last else picture

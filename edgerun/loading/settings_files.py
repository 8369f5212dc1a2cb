"""Which settings files apply to a model, and what one that it shares with others may not say."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgerun.core.config import CONFIG_FILE, Config, Settings, read_config_file, setting_lines
from edgerun.core.limits import user_path
from edgerun.core.spec import ModelSpec
from edgerun.decode.decoder import Decoder
from edgerun.decode.registry import config_schema
from edgerun.errors import ModelError
from edgerun.loading.files import follow_link, is_model_file
from edgerun.loading.split import AFTER, BEFORE, DEVICE, is_split
from edgerun.preprocess.config import LETTERBOX_GREY, RECIPES
from edgerun.vendors import all_vendors
from edgerun.vendors.vendor import visible_paths

_PREPROCESSING = ("mean", "std", "channels", "fit", "fill", "resample")
_UNLESS_FAMILY_SAYS = Config(channels="rgb", fill=LETTERBOX_GREY, resample="linear")


def own_settings_file(model: Path) -> Path:
    """NAME.edgerun.toml, for the file NAME.* or the folder NAME. It need not exist."""
    name = model.name if model.is_dir() else model.stem
    file, misnamed = (model.parent / f"{each}.{CONFIG_FILE}" for each in (name, model.name))
    if misnamed != file and misnamed.is_file():
        raise ModelError(f"Rename {misnamed} to {file.name}, without the model's extension.")
    return file


def settings_file_of(spec: ModelSpec) -> Path:
    """Where a setting for this model alone belongs. It need not exist."""
    path = spec.path
    if path.is_dir() or is_model_file(path):
        return own_settings_file(path)
    return path.with_name(CONFIG_FILE)  # beside a build's manifest


def settings_files(path: Path, spec: ModelSpec | None = None) -> list[Path]:
    """The files that apply to the model at `path`. Later ones override earlier ones."""
    path = path.absolute()
    model = follow_link(path)
    folders = [model if model.is_dir() else model.parent, *(spec.config_folders if spec else ())]
    files = [] if model.is_dir() else [path.with_name(CONFIG_FILE)]
    files += [file for folder in folders if (file := folder / CONFIG_FILE).is_file()][:1]
    names = [*([spec.path] if spec else []), model, path]
    files += [own_settings_file(name) for name in names if name.is_dir() or is_model_file(name)]
    return list({file.resolve(): file for file in files if file.is_file()}.values())


def read_settings(files: Sequence[Path]) -> list[tuple[str, Config]]:
    """(origin, config) for each file, as `Settings.merge` takes them."""
    schema = settings_schema()
    return [(str(file), anchored(read_config_file(file, schema), file.parent)) for file in files]


def settings_schema() -> type[Config]:
    return config_schema(family for vendor in all_vendors() for family in vendor.families)


def anchored(config: Config, folder: Path) -> Config:
    """`config` with an absolute path for its prompts. A relative one is taken from `folder`."""
    if config.prompts is None:
        return config
    path = (folder / user_path(config.prompts)).absolute()
    return msgspec.structs.replace(config, prompts=str(path))


def check_shared_settings(
    spec: ModelSpec, settings: Settings, decoder: Decoder | None = None
) -> None:
    """An edgerun.toml among several models may have been written for another of them.

    So it may not contradict this one's metadata, nor the preprocessing that its family fixes.
    The family is known once there is a `decoder`. A classifier has none: it is trained in any way.
    """
    facts = [(spec.metadata_origin, spec.metadata)]
    if decoder and decoder.family not in (None, "custom"):
        usual = Settings.merge([("", _UNLESS_FAMILY_SAYS), ("", decoder.preprocess_defaults)])
        fixed = Config(**{name: usual.config.get(name) for name in _PREPROCESSING})
        facts.insert(0, (f"its family, {decoder.family},", fixed))
    known, config = Settings.merge(facts), settings.config
    for setting, origin in settings.origins.items():
        name, value = setting, config.get(setting)
        if setting == "crop" and config.fit is None:  # `crop` alone implies fit="crop"
            name, value = "fit", "crop"
        if setting == "preprocess":  # each recipe has its own `std`, so compare that
            recipe = RECIPES[value].std
            name, value = "std", recipe[:: -1 if known.config.channels == "bgr" else 1]
        if name not in known.origins or _is_same(value, known.config.get(name)):
            continue
        file = Path(origin)
        if file.name == CONFIG_FILE and (models := _models_sharing(file, spec.path)):
            this, *others = models
            [line] = setting_lines({name: known.config.get(name)})
            fact = "other labels" if name == "labels" else line
            raise ModelError(
                f"{file} sets `{setting}` for all {len(models)} models in its folder, but for "
                f"{this.name}, {known.origins[name]} has {fact}. Rename the file after the model "
                f"that it is meant for, such as {own_settings_file(others[0]).name}, or "
                f"{own_settings_file(this).name} if it is this one. If it is meant for several, "
                "give each a copy."
            )


def _models_sharing(file: Path, model: Path) -> list[Path]:
    """A file for each model beside `file`, this one's first; or none, if it has `file` to itself.

    Files of one stem are one model, and so are a link and its target. A split, packed or build
    folder is one model too, and is not served by the edgerun.toml of the folder above it.
    """
    if is_split(file.parent):
        return []

    def identity(path: Path) -> Path:
        path = follow_link(path)
        return path.parent.resolve() / path.stem

    paths = filter(is_model_file, visible_paths(file.parent, "*"))
    files = [path for path in paths if path.name not in (BEFORE, DEVICE, AFTER)]
    own = {path.stem: path for path in files if identity(path) == identity(model)}
    others = {path.stem: path for path in files if path.stem not in own}
    return [min(own.values()), *others.values()] if own and others else []


def _is_same(stated: Any, fact: Any) -> bool:
    """One number stands for all channels, and people round: 0.00392 is 1 / 255."""
    ours, theirs = np.array(stated, object), np.array(fact, object)
    if not all(isinstance(value, float) for value in (*ours.flat, *theirs.flat)):
        return bool(stated == fact)
    fits = ours.shape == theirs.shape or 1 in (ours.size, theirs.size)
    return fits and np.allclose(ours.astype(float), theirs.astype(float), rtol=5e-3)

"""A name to a file: search folders, attached devices, downloads."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from edgerun.core.addresses import refuse_address
from edgerun.errors import ModelError
from edgerun.loading.devices import parse_device
from edgerun.loading.split import is_split
from edgerun.vendors import all_vendors
from edgerun.vendors.downloads import cache_folder, fetch
from edgerun.vendors.repository import ModelRepository, name_key

__all__ = ["SHAPES", "resolve"]

SHAPES = Path(__file__).parent / "shapes"
_BUILT_IN = {"shapes": SHAPES}
_NAME = re.compile(r"\w[\w.+-]*")
_CHECKPOINT = ".pt"  # no vendor reads it, but it is surely meant as a file


def resolve(
    source: str | os.PathLike[str],
    device: str = "auto",
    *,
    compiled: bool = False,
    download: bool = True,
) -> Path:
    """The model that a path or a name stands for on `device`, which may end in `:id`.

    `compiled` takes only accelerators' files that are on this machine, and asks no device.
    """
    if not isinstance(source, str | os.PathLike) or source == "":
        given = "empty text" if isinstance(source, str) else type(source).__name__
        raise ModelError(f'Expected a model\'s path or a name such as "yolov5s", not {given}.')
    refuse_address(source, "a model's path or name", ModelError)
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path's own raises for "~nobody"
    if os.path.exists(path):  # noqa: PTH110 - and this one for a name that is too long
        return _model_in(path)
    name = source.lower() if isinstance(source, str) else ""
    suffixes = (suffix for vendor in all_vendors() for suffix in vendor.suffixes)
    if not _NAME.fullmatch(name) or name.endswith((_CHECKPOINT, *suffixes)):
        raise ModelError(f"There is no model at {path.absolute()}. Check the path.")
    return _BUILT_IN.get(name) or _model_in(_look_up(name, device, compiled, download))


def _model_in(path: Path) -> Path:
    """An exporter's folder stands for the file in it."""
    with suppress(OSError):  # reading the file reports the error
        if path.is_dir() and not is_split(path):
            files = (vendor.repository.model_in(path) for vendor in all_vendors())
            return next(filter(None, files), path)
    return path


def _look_up(name: str, device: str, compiled: bool, may_download: bool) -> Path:
    kind, device_id = parse_device(device)
    repositories: list[ModelRepository] = []
    notes: list[str] = []
    for repository in _repositories_for(kind, compiled):
        repositories.append(
            repository.attach(device_id) if repository.attach and not compiled else repository
        )
        if found := find(name, repositories[-1], notes):
            return found
    for download in filter(None, (repository.download_of(name) for repository in repositories)):
        if not may_download:
            notes.append(f"It has not been downloaded from {download.url}.")
        elif found := fetch(download, _not_found(name, repositories, notes)):
            return found
        else:
            notes.append(f"The zoo has no such model at {download.url}.")
    if kind == "auto" and repositories == _repositories(of_accelerators=False):
        # A build with no card can still be inspected or emulated; its backend reports the rest.
        for repository in _repositories(of_accelerators=True):
            if found := find(name, repository, notes):
                return found
    advice = " ".join(repository.how_to_get.format(name=name) for repository in repositories)
    raise ModelError(
        f"{_not_found(name, repositories, notes)}\n{advice}\nKnown names: {_known_names()}."
    )


def _repositories(*, of_accelerators: bool) -> list[ModelRepository]:
    return [v.repository for v in all_vendors() if v.is_accelerator == of_accelerators]


def _repositories_for(device: str, compiled: bool) -> list[ModelRepository]:
    """With an accelerator fitted, "auto" never falls back to the CPU, which could go unnoticed."""
    accelerators, host = _repositories(of_accelerators=True), _repositories(of_accelerators=False)
    if compiled and device not in (repository.device for repository in accelerators):
        return accelerators
    if device == "auto":
        return [repository for repository in accelerators if repository.is_fitted()] or host
    return [vendor.repository for vendor in all_vendors() if vendor.name == device]


def _not_found(name: str, repositories: Sequence[ModelRepository], notes: Sequence[str]) -> str:
    devices = " or ".join(repository.device for repository in repositories)
    searched = dict.fromkeys(
        str(folder) for repository in repositories for folder in folders(repository)
    )
    summary = f"Found no model {name!r} for device {devices}. Looked in: {', '.join(searched)}."
    return "\n".join([summary, *notes])


def _known_names() -> str:
    groups = [f"{', '.join(_BUILT_IN)} (built in)"]
    for repository in (vendor.repository for vendor in all_vendors()):
        present = {
            names[0] for folder in folders(repository) for _, names in models(folder, repository)
        }
        if names := sorted(present | set(repository.downloads)):
            groups.append(f"{', '.join(names)} ({repository.device})")
    return "; ".join(groups)


def folders(repository: ModelRepository) -> list[Path]:
    return [*_own_folders(), *repository.folders(), cache_folder()]


def find(name: str, repository: ModelRepository, passed_over: list[str]) -> Path | None:
    """The match in the user's first folder that has one, or else the best match elsewhere.

    Adds to `passed_over` each file of that name that the device cannot run, with the reason.
    """
    own, second_best = _own_folders(), []
    for folder in folders(repository):
        ranks = {path: repository.rank(path) for path in _matches(name, repository, folder)}
        usable = {path: rank for path, rank in ranks.items() if isinstance(rank, int)}
        if not usable:
            reasons = [f"Passed over {path}: {reason}" for path, reason in ranks.items()]
            passed_over += reasons
            if reasons and folder in own:  # warn, as a later match may have other weights
                logging.getLogger("edgerun").warning("%s", "\n".join(reasons))
            continue
        best = min(usable.values())
        path = _choose(name, repository, [path for path, rank in usable.items() if rank == best])
        if best == 0 or folder in own:
            return path
        second_best.append((best, path))
    return min(second_best, key=lambda pair: pair[0])[1] if second_best else None


def models(
    folder: Path, repository: ModelRepository, prefix: str = ""
) -> Iterator[tuple[Path, list[str]]]:
    try:
        for path in sorted(folder.iterdir()):
            if name_key(path.name).startswith(prefix) and (names := repository.names_of(path)):
                yield path, [name.lower() for name in names]
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise ModelError(
            f"Cannot search {folder} for models: {error.strerror}. Make it readable, or pass "
            "the model's path."
        ) from error


def _own_folders() -> list[Path]:
    listed = os.environ.get("EDGERUN_MODEL_PATH", "").split(os.pathsep)
    return [Path(folder).expanduser() for folder in listed if folder]


def _matches(name: str, repository: ModelRepository, folder: Path) -> list[Path]:
    key = name_key(name)
    return [path for path, names in models(folder, repository, key) if key in map(name_key, names)]


def _choose(name: str, repository: ModelRepository, matches: list[Path]) -> Path:
    """One of a folder's equally suitable files. A model's own name beats any other form."""
    matches = [path for path in matches if repository.names_of(path)[0].lower() == name] or matches
    # An archive beside the folder of the same name is where that folder came from.
    matches = [path for path in matches if path.is_dir() or path.with_suffix("") not in matches]
    if len(matches) > 1:
        raise ModelError(
            f"{name!r} fits several models in {matches[0].parent}: "
            f"{', '.join(path.name for path in matches)}. Pass one's full name or its path."
        )
    return matches[0]

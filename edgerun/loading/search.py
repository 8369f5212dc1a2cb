"""Finds a name among the files on this machine."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from edgerun.errors import ModelError
from edgerun.vendors.downloads import cache_folder
from edgerun.vendors.repository import ModelRepository, name_key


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
            if reasons and folder in own:  # what is found instead may have other weights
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

"""Writing the output folder of `pack` or `split` so that a failure leaves an earlier one whole."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from edgerun.core.config import Config, write_config_file
from edgerun.core.limits import read_text
from edgerun.core.temporary import TemporaryFolder
from edgerun.errors import InputError

PROMPTS_FILE = "prompts.json"


@contextmanager
def staged_folder(
    folder: Path, *, check: Callable[[set[str]], None], index_file: str, remove: Collection[str]
) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` if the block succeeds.

    `check` gets the names in `folder`, before and after the block, and raises if they may not be
    replaced. The old files named in `remove` are deleted. `index_file` is the file that loaders
    look for: it is deleted first and moved in last, so that a half-written folder does not open.
    """
    try:
        check(names_in(folder))
        target = folder.resolve()
        nearest = next(path for path in (target, *target.parents) if path.exists())
        with TemporaryFolder(".edgerun-", nearest) as scratch:
            staged = Path(scratch)
            yield staged
            check(names_in(folder) - {staged.name})
            target.mkdir(parents=True, exist_ok=True)
            for name in (index_file, *remove):
                (target / name).unlink(missing_ok=True)
            for file in sorted(staged.iterdir(), key=lambda file: file.name == index_file):
                file.replace(target / file.name)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error


def names_in(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir()} if folder.exists() else set()


def write_settings(config: Config, folder: Path) -> None:
    """Write `config` with a copy of its prompt table, so that the folder works on any machine."""
    if config.prompts:
        (folder / PROMPTS_FILE).write_text(read_text(Path(config.prompts)), encoding="utf-8")
        config = msgspec.structs.replace(config, prompts=PROMPTS_FILE)
    write_config_file(config, folder)

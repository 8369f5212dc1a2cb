"""Writing the output folder of `pack` or `split` so that a failure leaves an earlier one whole."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgerun.core.config import CONFIG_FILE, Config, write_config_file
from edgerun.core.limits import read_text
from edgerun.core.saving import check_output
from edgerun.core.temporary import TemporaryFolder
from edgerun.errors import InputError

PROMPTS_FILE = "prompts.json"


@dataclass(frozen=True)
class FolderFormat:
    """The names of the files that a command writes, besides the settings."""

    index: str  # the file that loaders look for
    parts: Collection[str]  # belong to one model, and go when it is replaced
    data: Collection[str] = ()  # may serve the next model too, and is never deleted


@contextmanager
def staged_folder(
    folder: Path, files: FolderFormat, network: Path, overwrite: bool
) -> Iterator[Path]:
    """A scratch folder whose files move into `folder` if the block succeeds.

    The index is deleted first and moved in last, so that a half-written folder does not open.
    """

    def check(scratch: str = "") -> None:
        names = {entry.name for entry in target.iterdir()} - {scratch} if target.exists() else set()
        others = names - {files.index, *files.parts, *files.data, CONFIG_FILE, PROMPTS_FILE}
        if network.resolve().parent == target:
            others = {network.name}
        if others:  # such as a HEF, which would be taken for the new model's build
            raise InputError(
                f"{folder} holds {', '.join(sorted(others)[:3])}, which this command may not "
                "replace or leave beside another model. Choose a new or empty folder."
            )
        for name in sorted(names):
            check_output(folder / name, overwrite)

    try:
        target = folder.resolve()
        check()
        nearest = next(path for path in (target, *target.parents) if path.exists())
        with TemporaryFolder(".edgerun-", nearest) as scratch:
            staged = Path(scratch)
            yield staged
            check(staged.name)
            target.mkdir(parents=True, exist_ok=True)
            for name in (files.index, *files.parts):
                (target / name).unlink(missing_ok=True)
            for file in sorted(staged.iterdir(), key=lambda file: file.name == files.index):
                file.replace(target / file.name)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error


def write_settings(config: Config, folder: Path) -> None:
    """Write `config` with a copy of its prompt table, so that the folder works on any machine."""
    if config.prompts:
        (folder / PROMPTS_FILE).write_text(read_text(Path(config.prompts)), encoding="utf-8")
        config = msgspec.structs.replace(config, prompts=PROMPTS_FILE)
    write_config_file(config, folder)

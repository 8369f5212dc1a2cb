"""Which folders `split` may write to: a new one, an empty one, or an earlier split."""

from contextlib import AbstractContextManager
from pathlib import Path

from edgerun.core.config import CONFIG_FILE
from edgerun.errors import InputError
from edgerun.loading.split import AFTER, BEFORE, DEVICE, SPLIT_FILE, read_record
from edgerun.tools.split.compilers import CALIBRATION, SCRIPT, TRANSFORM
from edgerun.tools.staging import PROMPTS_FILE, staged_folder

# An old calibration file is not deleted, as the user may have made it.
_REMOVED = {SPLIT_FILE, BEFORE, DEVICE, AFTER, CONFIG_FILE, PROMPTS_FILE, SCRIPT, TRANSFORM}


def staged_split(folder: Path, model_path: Path, calibrates: bool) -> AbstractContextManager[Path]:
    def check(names: set[str]) -> None:
        foreign = names - _REMOVED - {CALIBRATION} if {SPLIT_FILE, DEVICE} <= names else names
        if model_path.resolve().parent == folder.resolve():
            foreign = {model_path.name}
        if foreign:
            name = min(foreign, key=lambda name: (not name.lower().endswith(".hef"), name))
            raise InputError(
                f"{folder} holds {name}, which `edgerun split` may not replace or leave beside "
                "another model. Choose a new or empty folder."
            )
        if not names:
            return
        earlier = read_record(folder)  # raises if it is damaged or of a newer version
        if calibrates and CALIBRATION in names and not earlier.calibrated:
            raise InputError(
                f"--calib would overwrite {folder / CALIBRATION}, which the last split there did "
                "not write. Move it away, or choose another folder."
            )

    return staged_folder(folder, check=check, index_file=SPLIT_FILE, remove=_REMOVED)

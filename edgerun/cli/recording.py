"""`edgerun recording`"""

from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import click
import msgspec

from edgerun.cli.display import print_json, print_table, print_title, shape_text
from edgerun.cli.flags import json_flag, overwrite_flag
from edgerun.core.cutouts import Cutout
from edgerun.core.saving import check_output
from edgerun.images import save_image
from edgerun.runtime.recording.reader import RecordedFrame, Recording

_COLUMNS = ("file", "time", "source", "model", "device", "call", "input")


@click.command()
@click.argument("path", metavar="RECORDING")
@click.option(
    "--save",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each picture into this folder as a PNG file, which --replay will know.",
)
@overwrite_flag
@json_flag
def recording(path: str, save: Path | None, overwrite: bool, as_json: bool) -> None:
    """List the frames that --record has kept, and get their pictures back."""
    frames = Recording(path)
    if save:
        for file in frames._paths:
            check_output(_picture(file, save), overwrite)
    entries = [_entry(frame, save, overwrite) for frame in frames]
    if as_json:
        print_json({"frames": entries, "damaged": list(map(str, frames.damaged))})
        return
    print_title(f"{frames.path}: {len(frames)} frame{'s' * (len(frames) != 1)}")
    print_table(map(_row, entries), header=_COLUMNS)


def _picture(frame: Path, folder: Path) -> Path:
    return folder / f"{frame.name}.png"


def _entry(frame: RecordedFrame, folder: Path | None, overwrite: bool) -> dict[str, Any]:
    entry = {
        "file": str(frame.path),
        "time": frame.time,
        "source": frame.source,
        "index": frame.index,
        "position": frame.position,
        "call": frame.call,
        "inputs": [array.shape for array in frame.inputs],
        "regions": [r._asdict() if isinstance(r, Cutout) else r for r in frame.regions],
        "options": frame.options,
        "preprocessing": frame.preprocessing,
        "session": msgspec.to_builtins(frame.session),
    }
    if folder and frame.call != "run":
        picture = _picture(frame.path, folder)
        save_image(picture, frame.bgr(), overwrite)
        entry["image"] = str(picture)
    return entry


def _row(entry: dict[str, Any]) -> tuple[str, ...]:
    count, session = len(entry["regions"]), entry["session"]
    return (
        Path(entry["file"]).name,
        f"{datetime.fromtimestamp(entry['time'], timezone.utc):%Y-%m-%d %H:%M:%S} UTC",
        "" if entry["source"] is None else f"{entry['source']} #{entry['index']}",
        session["model"],
        session["device"],
        f"{count} {entry['call']}" if entry["call"] in ("regions", "tiles") else entry["call"],
        " ".join(map(shape_text, entry["inputs"])),
    )

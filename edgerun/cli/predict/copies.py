"""`--save`: the drawn copies, and names for them that are no input's."""

import mimetypes
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import click

from edgerun.cli.display import printable
from edgerun.cli.predict.sources import Pictures, Sources, Video, has_camera
from edgerun.core.arrays import Array
from edgerun.core.saving import check_output, identity, is_pipe
from edgerun.errors import EdgerunError, InputError
from edgerun.images import readable_suffixes, save_image
from edgerun.results.result import Result
from edgerun.streaming.writer import VIDEO_SUFFIXES, VideoWriter, time_of

_PICTURES_A_SECOND = 25  # where pictures are the frames of one video


class Copies(ExitStack):
    """Refuses at once what it may not replace. Leaving it finishes every video."""

    def __init__(self, sources: Sources, target: str, keep: list[Path], overwrite: bool) -> None:
        super().__init__()
        self._overwrite = overwrite
        self._paths = plan_copies(sources, target, keep, overwrite)
        for folder in {path.parent for path in self._paths.values()}:
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from error
        self._videos: dict[str, VideoWriter] = {}
        for key, path in self._paths.items():
            if isinstance(key, str):
                fps = _PICTURES_A_SECOND if isinstance(sources[key], Pictures) else None
                is_live = _is_camera(key, sources)
                video = VideoWriter(path.absolute(), fps=fps, overwrite=overwrite and not is_live)
                self._videos[key] = self.enter_context(video)
                if is_live:
                    click.echo(printable(f"Saving {key} as {path}"), err=True)

    def add(self, result: Result, picture: Array) -> None:
        """An `InputError` costs one picture. Any other error ends the run."""
        if (video := self._videos.get(result.source)) is None:
            assert result.path is not None
            save_image(self._paths[result.path], picture, self._overwrite)
            return
        try:
            video._add(picture, None if result.path else time_of(result), result._pixel_aspect)
        except InputError as error:
            raise EdgerunError(str(error)) from error


def plan_copies(
    sources: Sources, target: str, keep: Iterable[Path], overwrite: bool
) -> Mapping[Path | str, Path]:
    """Where each copy goes, by picture or by a video's name. Changes nothing on the disk."""
    path = Path(target)
    if (key := _only_copy(sources, target)) is None:
        paths = copy_paths(sources, path, keep)
    elif _is_camera(key, sources) and not is_pipe(path):
        paths = _distinct({key: _dated(path)}, sources, keep)
    elif identity(path) in map(identity, keep):
        raise InputError(f"--save would overwrite {target}, which this run reads or writes.")
    else:
        paths = {key: path}
    for path in paths.values():
        check_output(path, overwrite)
    return paths


def _only_copy(sources: Sources, target: str) -> Path | str | None:
    """The picture, or the name of the source, whose copy is `target` itself and not inside it."""
    if len(sources) != 1 or target.endswith(os.sep) or os.path.isdir(target):  # noqa: PTH112
        return None
    ((name, source),), suffix = sources.items(), Path(target).suffix.lower()
    kind = mimetypes.guess_type(f"copy{suffix}")[0] or ""
    if suffix in (*VIDEO_SUFFIXES, ".mkv") or kind.startswith("video/"):
        return name
    if isinstance(source, Pictures) and len(source.paths) == 1 and suffix in readable_suffixes():
        return source.paths[0]
    return None


def copy_paths(sources: Sources, folder: Path, keep: Iterable[Path]) -> Mapping[Path | str, Path]:
    wanted: dict[Path | str, Path] = {}
    suffixes = readable_suffixes()
    for name, source in sources.items():
        if isinstance(source, Video):
            path = folder / f"{source.stem}.mp4"
            wanted[name] = _dated(path) if _is_camera(name, sources) else path
        else:
            for path in source.paths:
                wanted[path] = folder / (path.name + ".png" * (path.suffix.lower() not in suffixes))
    return _distinct(wanted, sources, keep)


def _distinct(
    wanted: Mapping[Path | str, Path], sources: Sources, keep: Iterable[Path]
) -> Mapping[Path | str, Path]:
    """Numbers each path that is in `keep` or is another copy's, and a camera's that exists."""
    taken, copies = set(map(identity, keep)), {}
    names: set[str] = set()  # compared without case, as an SD card does
    numbers: dict[Path, int] = {}  # the last number given to each path
    for key, plain in wanted.items():
        # A board with no clock battery can start at the same second twice.
        copy, must_be_new = plain, _is_camera(key, sources)
        while (
            copy.name.casefold() in names
            or identity(copy) in taken
            or (must_be_new and os.path.lexists(copy))
        ):
            number = numbers[plain] = numbers.get(plain, 1) + 1
            copy = plain.with_stem(f"{plain.stem}-{number}")
        taken.add(identity(copy))
        names.add(copy.name.casefold())
        copies[key] = copy
    return copies


def _is_camera(key: Path | str, sources: Sources) -> bool:
    return isinstance(key, str) and has_camera({key: sources[key]})


def _dated(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-{time.strftime('%Y-%m-%d_%H-%M-%S')}")

"""`--save`: the drawn copies, and names for them that are no input's."""

import mimetypes
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from edgerun.cli.predict.sources import Pictures, Sources, Video
from edgerun.core.arrays import Array
from edgerun.core.saving import check_replaceable, has_mark, identity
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
        if (key := _only_copy(sources, target)) is None:
            folder = Path(target)
            paths = copy_paths(sources, folder, keep)
        elif identity(Path(target)) in map(identity, keep):
            raise InputError(f"--save would overwrite {target}, which this run reads or writes.")
        else:
            folder, paths = Path(target).parent, {key: Path(target)}
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from error
        self._paths = paths
        self._videos: dict[str, VideoWriter] = {}
        for key, path in paths.items():
            if isinstance(key, str):
                fps = _PICTURES_A_SECOND if isinstance(sources[key], Pictures) else None
                video = VideoWriter(path.absolute(), fps=fps, overwrite=overwrite)
                self._videos[key] = self.enter_context(video)
            elif not overwrite:
                check_replaceable(path, has_mark)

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
    """By picture, or by a video's name: a path that is neither in `keep` nor another copy's."""
    wanted: dict[Path | str, str] = {}
    suffixes = readable_suffixes()
    for name, source in sources.items():
        if isinstance(source, Video):
            wanted[name] = f"{source.stem}.mp4"
        else:
            wanted |= {
                p: p.name + ".png" * (p.suffix.lower() not in suffixes) for p in source.paths
            }
    taken, copies = set(map(identity, keep)), {}
    names: set[str] = set()  # without their case, which an SD card ignores
    numbers: dict[str, int] = {}  # the last given to each name, from which the search goes on
    for key, file_name in wanted.items():
        copy = plain = folder / file_name
        while copy.name.casefold() in names or identity(copy) in taken:
            number = numbers[file_name] = numbers.get(file_name, 1) + 1
            copy = plain.with_stem(f"{plain.stem}-{number}")
        taken.add(identity(copy))
        names.add(copy.name.casefold())
        copies[key] = copy
    return copies

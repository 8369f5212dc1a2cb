"""`edgerun predict`"""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import click

from edgerun.cli.display import printable
from edgerun.cli.flags import (
    json_flag,
    model_flags,
    open_model,
    option_flags,
    overwrite_flag,
    record_flags,
    replay_flag,
    stream_flags,
    take_stream_flags,
)
from edgerun.cli.predict.copies import Copies, plan_copies
from edgerun.cli.predict.output import Reporter, can_append, json_lines, json_list
from edgerun.cli.predict.recorded import RecordedCalls, RecordedStream
from edgerun.cli.predict.sources import (
    Pictures,
    count_frames,
    has_camera,
    input_files,
    parse_sources,
)
from edgerun.cli.stages import (
    Placed,
    SecondModel,
    add_second_models,
    counting_flags,
    place,
    then_flag,
)
from edgerun.core.saving import check_output, identity
from edgerun.errors import EdgerunError, InputError
from edgerun.results.result import Result
from edgerun.runtime.recording.format import SUFFIX as FRAME_SUFFIX
from edgerun.streaming.stream import Stream

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NOT_DECODED = (
    "Nothing is decoded: this model's task is `tensors`, so only its outputs are given. `edgerun "
    "inspect` shows how it was read. It may need only --labels or --config task=...; see "
    "docs/supported.md. To decode it yourself, pass --decoder module:function (decoder= in Python)."
)


@click.command()
@click.argument("source", metavar="MODEL")
@click.argument("arguments", metavar="SOURCES...", nargs=-1)
@click.option(
    "--save",
    metavar="DIR|FILE",
    help="Write a drawn copy of each source into this folder, or of one source to this file.",
)
@overwrite_flag
@json_flag
@click.option(
    "--jsonl",
    metavar="FILE",
    help="Write a line of JSON a frame; a camera's are appended. - is standard output.",
)
@click.option("--frames", metavar="N", type=click.IntRange(1), help="Stop after N frames in all.")
@click.option("--tiles", is_flag=True, help="Also look in tiles, for small objects.")
@stream_flags
@then_flag
@counting_flags
@record_flags
@replay_flag
@model_flags
@option_flags
def predict(
    source: str,
    arguments: tuple[str, ...],
    save: str | None,
    overwrite: bool,
    as_json: bool,
    jsonl: str | None,
    frames: int | None,
    tiles: bool,
    track: bool,
    second_models: list[SecondModel],
    **flags: Any,
) -> None:
    """Run MODEL on SOURCES: pictures, folders, videos, camera numbers or RTSP addresses.

    NAME=SOURCE names one. Ctrl-C ends the run and finishes its files. With --replay and no SOURCES,
    every recorded frame is run again, with its source and time if you track, count or use --then.
    """
    if not arguments and flags["replay"] is None:
        raise click.UsageError("Missing argument 'SOURCES...'.")
    if tiles and not arguments:
        raise click.UsageError("Recorded frames have their own tiles. Leave out --tiles.")
    if flags["record_mb"] and flags["record"] is None:
        raise click.UsageError("--record-mb needs --record DIR.")
    settings = take_stream_flags(flags)
    if settings and not arguments:
        raise click.UsageError(f"--{next(iter(settings)).replace('_', '-')} needs SOURCES.")
    every = settings.get("every", 1)
    placements = [*flags.pop("lines"), *flags.pop("zones")]
    track = track or bool(placements)
    sources, anchor = parse_sources(arguments), flags.pop("anchor")
    placed = place(placements, sources, anchor) if sources else {}
    if as_json and jsonl == "-":
        raise click.UsageError("--json and --jsonl - both need standard output. Choose one.")
    if as_json and not frames and has_camera(sources):
        raise click.UsageError("A camera's --json list never ends. Use --jsonl -, or --frames N.")
    keep = input_files(sources)
    keep += [Path(name) for name in (source, flags["labels"], flags["emulate"]) if name]
    if jsonl and jsonl != "-":
        _check_lines(Path(jsonl), keep, overwrite, has_camera(sources))
        keep.append(Path(jsonl))
    if save:
        plan_copies(sources, save, keep, overwrite)  # refuses before the model is loaded
    as_text = not as_json and jsonl != "-"

    with open_model(source, flags, to_track=track) as model, ExitStack() as outputs:
        if model.info.task == "tensors":
            click.echo(_NOT_DECODED, err=True)
        stream: Stream | RecordedCalls
        given: object = {
            n: s.paths if isinstance(s, Pictures) else s.address for n, s in sources.items()
        }
        if not sources and (track or second_models):
            given = recorded = RecordedStream(model, flags)
            sources, every, settings = recorded.sources, recorded.every, recorded.options
            if not sources:
                raise InputError(
                    f"{recorded.path} does not say which source each frame is of. Record it with "
                    "edgerun 0.3 or later, or name the recorded video too."
                )
            placed = place(placements, sources, anchor)
        if sources:
            stream = model.stream(
                given,
                on_error=lambda error: report(error),
                keep_raw=as_text and not tiles,  # a task with no scores lists its outputs
                tiles=tiles,
                track=track,
                **settings,
            )
            add_second_models(stream, second_models, flags, outputs, track=track)
            if placements:
                stream.count(placed)
        else:
            stream = RecordedCalls(model, flags, lambda error: report(error))
            sources = stream.sources
        total = min(filter(None, (count_frames(sources, every), frames)), default=None)
        copies = Copies(sources, save, keep, overwrite) if save else None
        interrupted = outputs.enter_context(_stopped_by_signals(stream))
        sinks = [outputs.enter_context(json_lines(jsonl, has_camera(sources)))] if jsonl else []
        sinks += [outputs.enter_context(json_list())] if as_json else []
        reporter = Reporter(sources, model.device, sinks, as_text, total, placed, every)
        outputs.callback(reporter.summarize)
        if copies:
            outputs.enter_context(copies)

        def report(outcome: Result | EdgerunError) -> None:
            if isinstance(outcome, Result):
                reporter.result(outcome)
            elif any(boundary.error for boundary in placed.get(outcome.source, ())):
                raise outcome  # a mistake in the command, which no later frame mends
            else:  # one bad frame does not cost the others
                reporter.failure(outcome)
            if reporter.total.results + reporter.total.failures == frames:
                stream.close()

        for result in outputs.enter_context(closing(stream)):
            is_saved = copies is not None and not reporter.is_closing(result)
            report(_saved(result, copies, placed) if copies and is_saved else result)

    if flags["record"] is not None:
        kept, lost = model.stats.recorded, model.stats.unrecorded
        click.echo(printable(f"Recorded {kept} in {flags['record']}, lost {lost}"), err=True)

    is_cut_short = interrupted.is_set() and not has_camera(sources)
    if reporter.total.failures or not reporter.total.results or is_cut_short:
        raise SystemExit(1)


def _check_lines(path: Path, inputs: Iterable[Path], overwrite: bool, append: bool) -> None:
    """`--jsonl *.jpg`, with its FILE forgotten, must not write into the first picture."""
    if path.suffix == FRAME_SUFFIX or identity(path) in map(identity, inputs):
        raise InputError(f"--jsonl would overwrite {path}. Give it a name such as out.jsonl.")
    check_output(path, overwrite or append)
    if append and not can_append(path):
        raise InputError(f"--jsonl would add to {path}, which holds no JSON lines. Choose another.")


@contextmanager
def _stopped_by_signals(stream: Stream | RecordedCalls) -> Iterator[threading.Event]:
    """The first signal ends the loop in good order. A second one acts as it usually does."""
    interrupted = threading.Event()

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def stop(*_: object) -> None:
        restore()
        signal.signal(
            signal.SIGHUP, signal.SIG_IGN
        )  # a closing terminal and its shell send one each
        interrupted.set()
        stream.close()

    before = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    for number in before:
        if (number, before[number]) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
            signal.signal(number, stop)
    try:
        yield interrupted
    finally:
        restore()


def _saved(result: Result, copies: Copies, placed: Placed) -> Result | EdgerunError:
    try:
        picture = result.draw()
        for boundary in placed.get(result.source, ()):
            boundary.draw(picture)
        copies.add(result, picture)
    except InputError as error:
        error.source, error.index = result.source, result.index
        return error
    return result

"""`edgerun demo`"""

import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from time import perf_counter

import click
import numpy as np
from click.core import ParameterSource

from edgerun.cli.display import (
    print_json,
    print_result,
    print_table,
    print_title,
    printable,
    shape_text,
)
from edgerun.cli.flags import json_flag, overwrite_flag
from edgerun.core.geometry import box_iou
from edgerun.core.saving import check_output
from edgerun.images import save_image
from edgerun.loading.names import SHAPES
from edgerun.model import Model
from edgerun.streaming.writer import VideoWriter
from edgerun.tools.scenes import DOORWAY_FPS, draw_doorway, draw_scene

_PICTURE = "edgerun-demo.png"
_SAME_BOX = 0.7


@click.command()
@click.option(
    "--save",
    metavar="FILE",
    default=_PICTURE,
    show_default=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write the picture.",
)
@click.option("--seed", default=0, type=click.IntRange(0), help="Draw another scene.")
@click.option(
    "--video",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Only write an MP4 of shapes that pass a door, to try tracking and counting on.",
)
@overwrite_flag
@json_flag
def demo(save: Path, seed: int, video: Path | None, overwrite: bool, as_json: bool) -> None:
    """Find shapes in a drawn scene through the int8 path. Needs no download and no device."""
    if video is not None:
        _write_video(video, overwrite, as_json)
        return
    overwrite = overwrite or (save == Path(_PICTURE) and not save.is_symlink())
    check_output(save, overwrite)
    scene = draw_scene(seed)
    click.echo("Loading the built-in model. The first run compiles the kernels.", err=True)
    with Model(SHAPES) as model:
        model.predict(scene.image)  # the first frame also pays for its buffers
        result = model.predict(scene.image)
    started = perf_counter()
    raw = result.raw
    raw_ms = (perf_counter() - started) * 1e3
    same_class = scene.class_ids[:, None] == result.class_ids
    found = int(np.any((box_iou(scene.boxes, result.boxes) > _SAME_BOX) & same_class, 1).sum())
    drawn, extra = len(scene.boxes), len(result) - found
    save_image(save, result.draw(scene.image), overwrite)

    if as_json:
        print_json({**result.to_dict(), "drawn": drawn, "found": found, "picture": str(save)})
    else:
        times = {stage: f"{ms:.2f} ms" for stage, ms in result.timing.items()}
        print_title("One frame's way. Inference is emulated on the CPU, so its time is no chip's.")
        print_table(
            [
                ("image", "", f"{shape_text(scene.image.shape)} uint8"),
                ("preprocess", times["preprocess"], _int8(t.shape for t in model.info.inputs)),
                ("inference", times["inference"], _int8(t.shape for t in model.info.outputs)),
                ("postprocess", times["postprocess"], f"{shape_text(result.boxes.shape)} boxes"),
                ("raw, on request", f"{raw_ms:.2f} ms", f"{shape_text(raw.shape)} float32"),
            ]
        )
        print_title(f"Found {found} of the {drawn} shapes drawn, and {extra or 'nothing'} else.")
        print_result(result)
        click.echo(f"\nThe picture is in {printable(save)}. For real photos:")
        click.echo(f"  {_program()} predict yolov5s photo.jpg --save drawn")
    if found < drawn or extra:
        raise click.ClickException("The boxes do not match what was drawn.")


def _write_video(path: Path, overwrite: bool, as_json: bool) -> None:
    source_of = click.get_current_context().get_parameter_source
    if ParameterSource.COMMANDLINE in (source_of("save"), source_of("seed")):
        raise click.UsageError("--save and --seed are for the picture. Give --video alone.")
    with VideoWriter(path, fps=DOORWAY_FPS, overwrite=overwrite) as writer:
        for frame in draw_doorway():
            writer.write(frame)
    if as_json:
        print_json({"video": str(path)})
        return
    name = printable(shlex.quote(str(path)))
    click.echo(f"Wrote {name}. Three shapes cross its middle to the right, and one to the left.")
    click.echo(f"To count them:\n  {_program()} predict shapes {name} --line door=320,0,320,360")


def _program() -> str:
    return "edgerun" if shutil.which("edgerun") else shlex.quote(sys.argv[0])


def _int8(shapes: Iterable[tuple[int, ...]]) -> str:
    return f"{' '.join(map(shape_text, shapes))} int8"

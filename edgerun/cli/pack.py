"""`edgerun pack`"""

from pathlib import Path
from typing import Any

import click

from edgerun.cli.display import printable, progress
from edgerun.cli.flags import overwrite_flag, setting_flags
from edgerun.errors import needing_tools

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("network", metavar="MODEL.onnx", type=_PATH)
@click.argument("more_images", metavar="", nargs=-1, type=_PATH)  # the rest of --calib *.jpg
@click.option(
    "--calib",
    metavar="IMAGES",
    required=True,
    multiple=True,
    type=_PATH,
    help="Typical pictures, as files or a folder, to set the int8 scales by.",
)
@click.option("-o", "--output", metavar="DIR", required=True, type=_PATH, help="Where to write.")
@overwrite_flag
@setting_flags
def pack(
    network: Path,
    more_images: tuple[Path, ...],
    calib: tuple[Path, ...],
    output: Path,
    **flags: Any,
) -> None:
    """Write an emulated int8 build, which runs with no accelerator and no tools extra."""
    with needing_tools("edgerun pack"):
        from edgerun.tools import pack as packing
        from edgerun.tools.pictures import typical_pictures

    images = typical_pictures([*calib, *more_images])
    folder = packing.pack(network, progress(images, "Calibrating"), output, **flags)
    click.echo(f"Wrote {printable(folder)}, calibrated on {len(images)} pictures.")

"""`edgerun prompts`"""

from pathlib import Path

import click

from edgerun.cli.display import printable, progress
from edgerun.cli.flags import overwrite_flag
from edgerun.core.labels import read_labels
from edgerun.core.saving import check_output
from edgerun.errors import needing_tools
from edgerun.prompts import CLIP_LOGIT_SCALE, MAX_LOGIT_SCALE, PromptTable, write_table

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("network", metavar="TEXT_ENCODER.onnx", type=_PATH)
@click.argument("texts", metavar="[PROMPT]...", nargs=-1)
@click.option("--tokenizer", required=True, type=_PATH, help="The model's tokenizer.json.")
@click.option("--file", type=_PATH, help="More prompts: one a line, or a JSON or YAML list.")
@click.option(
    "--template",
    "templates",
    multiple=True,
    default=["{}"],
    help='A sentence around each prompt, such as "a photo of a {}". Several are averaged.',
)
@click.option(
    "--logit-scale",
    type=click.FloatRange(0, MAX_LOGIT_SCALE, min_open=True),
    default=CLIP_LOGIT_SCALE,
    show_default=True,
    help="What similarities are multiplied by: exp() of the model's logit_scale.",
)
@click.option("-o", "--output", metavar="TABLE.json", required=True, type=_PATH, help="The table.")
@overwrite_flag
def prompts(
    network: Path,
    texts: tuple[str, ...],
    tokenizer: Path,
    file: Path | None,
    templates: tuple[str, ...],
    logit_scale: float,
    output: Path,
    overwrite: bool,
) -> None:
    """Write a table of text embeddings, for zero-shot classification with CLIP."""
    with needing_tools("edgerun prompts"):
        from edgerun.tools.prompts import TextEncoder, check_prompts, embed_prompts

    if output.resolve() in {path.resolve() for path in (network, tokenizer, file) if path}:
        raise click.UsageError(f"-o would overwrite the input {printable(output)}.")
    check_output(output, overwrite)
    names = [text.strip() for text in (*texts, *(read_labels(file) if file else ()))]
    check_prompts(names, templates)
    encoder = TextEncoder(network, tokenizer)
    embeddings = embed_prompts(encoder, progress(names, "Encoding"), templates)
    write_table(PromptTable(tuple(names), embeddings, logit_scale), output, overwrite)
    click.echo(f"Wrote {printable(output)}: {len(names)} prompts of width {embeddings.shape[1]}.")

"""The manual's links, snippets and commands, against the files and the code."""

import inspect
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import click
import pytest
from click.testing import CliRunner

from edgerun import Model
from edgerun.cli import main
from edgerun.decode.registry import known_families
from edgerun.tools.check import hailo
from tests.support import pages, snippets
from tests.support.pages import PAGES, ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    """As GitHub makes them from the headings."""
    found = set()
    for heading in re.findall(r"(?m)^#+ (.*)", pages.prose(page)):
        slug = re.sub(r"[^\w -]", "", re.sub(r"\]\(.*?\)", "", heading.lower())).replace(" ", "-")
        names = (f"{slug}-{repeat}" if repeat else slug for repeat in range(len(found) + 1))
        found.add(next(name for name in names if name not in found))
    return found


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub("`[^`\n]*`", "", pages.prose(page))):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if "://" not in link and not (
            target.exists() and (not anchor or anchor in anchors(target))
        ):
            yield link


@each_page
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_the_link_check_sees_a_lost_file_and_a_lost_heading(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# It's `on`\n```sh\n# off\n```\n[a](#its-on) [b](a.md#off) [c](b.md)\n")
    assert list(broken_links(page)) == ["a.md#off", "b.md"]


def test_the_readme_lists_every_page_and_the_examples_page_every_example():
    readme, examples = ((ROOT / name).read_text() for name in ("README.md", "examples/README.md"))
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name})" not in readme
    ] == []
    assert [path.name for path in ROOT.glob("examples/*.py") if path.name not in examples] == []


def test_the_table_of_networks_has_every_task_and_head_and_no_other():
    table = (ROOT / "docs/supported.md").read_text().partition("\n## ")[0]
    rows = [line.split("|") for line in table.splitlines() if line.startswith("|")][2:]
    for column, kind in (2, "tasks"), (3, "heads"):
        listed = {name for row in rows for name in re.findall("`(.*?)`", row[column])}
        known = {name for family in known_families() for name in getattr(family, kind)}
        assert listed == known, f"docs/supported.md lists other {kind} than the families have"


@pytest.fixture(scope="module")
def faults(shapes, scene):
    result = shapes.predict(scene.image)
    return lambda source: snippets.faults(source, shapes, result)


@each_page
def test_snippets_use_only_what_exists(page, faults):
    for block in pages.blocks(page):
        if block.language != "python" or block.text.startswith("Rule("):
            continue
        if block.text.startswith("Model(source, *"):  # a signature
            exec(f"def {block.text.strip()}: pass", scope := {})
            assert defaults(scope["Model"]) == defaults(Model)
        else:
            assert faults(block.text) == [], block.text


def defaults(function):
    return {name: each.default for name, each in inspect.signature(function).parameters.items()}


def test_the_snippet_of_a_rule_makes_one():
    [block] = (b for b in pages.blocks(ROOT / "docs/check.md") if b.text.startswith("Rule("))
    assert isinstance(eval(block.text, dict(vars(hailo))), hailo.Rule)


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("from edgerun.images import load", "edgerun.images has no load"),
        ("Model('m', confidence=0.5)", "Model takes no confidence"),
        ("Model('m', config={'taks': 'pose'})", "Model takes no taks"),
        ("with Model('m') as m:\n    m.predict(img).plot()", "Result has no plot"),
        ("for r in model.stream(0):\n    [row.xyxy for row in r]", "Row has no xyxy"),
        ("model.info.names", "ModelInfo has no names"),
        ("Line((0, 0))", "Line: missing a required argument: 'end'"),
        ("print(results)", "results is not defined"),
    ],
)
def test_the_snippet_check_sees_faults(faults, source, fault):
    assert faults(source) == [fault]


def command_lines(page):
    for block in pages.blocks(page):
        for line, _ in block.commands():
            if arguments := pages.edgerun_arguments(line):
                yield arguments


def check_flags(name, text):
    command = main.get_command(None, name)
    assert command, f"There is no command {name}"
    flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
    assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text)) <= {*flags, "--help"}, (name, text)
    return command


@each_page
def test_commands_parse(page, monkeypatch):
    monkeypatch.setattr(
        click.Path, "convert", lambda self, value, *_: Path(value)
    )  # need not exist
    monkeypatch.setitem(sys.modules, "my_heads", SimpleNamespace(decode=print))  # for --decoder
    for name, *arguments in command_lines(page):
        command = check_flags(name, " ".join(arguments))
        if not any(word.startswith("[") for word in arguments):  # as a synopsis has
            command.make_context(name, arguments, click.Context(main, **main.context_settings))
    for name, rest in re.findall(r"`edgerun ([a-z]+)([^`]*)`", pages.prose(page)):
        if name != "mark":  # the text in a saved file
            check_flags(name, rest)


def needs_nothing(arguments):
    """`serve` and the tutorial's video are run by test_guides.py."""
    name, *words = (word for word in arguments if not word.startswith("-"))
    return (name in ("demo", "doctor") and not words) or (name != "serve" and words == ["shapes"])


@pytest.mark.parametrize(
    "line", sorted({" ".join(a) for page in PAGES for a in command_lines(page) if needs_nothing(a)})
)
def test_commands_that_need_no_file_and_no_device_run(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(main, line, catch_exceptions=False)
    assert done.exit_code in ((0, 1) if line.startswith("doctor") else (0,)), done.output
    assert "Error" not in done.output
    assert done.stdout


def test_help_gives_each_summary_whole():
    listed = " ".join(CliRunner().invoke(main, "--help").output.split())
    for name in main.list_commands(None):
        summary = re.match(r"(?s).*?\.(?=\s|$)", main.get_command(None, name).help)[0]
        assert f"{name} {' '.join(summary.split())}" in listed

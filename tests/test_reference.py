"""The reference pages name all that a user can import, call, set or pass."""

import inspect
import re

import pytest

import edgerun
from edgerun.cli import main
from edgerun.core.options import Options
from edgerun.decode.registry import config_schema
from tests.support import pages
from tests.support.pages import ROOT


def code_words(*names):
    """The words that these pages set in code type."""
    words = set()
    for name in names:
        page = ROOT / f"docs/{name}.md"
        spans = re.findall("`([^`]+)`", pages.prose(page))
        code = " ".join(spans + [block.text for block in pages.blocks(page)])
        words.update(re.findall(r"[\w-]+", code))
    return words


def public(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


def test_the_api_page_has_every_name_argument_option_and_setting():
    members = public(edgerun.Model) | public(edgerun.Result) | public(edgerun.Row)
    calls = filter(inspect.isfunction, (getattr(edgerun.Model, n) for n in public(edgerun.Model)))
    arguments = {n for call in (edgerun.Model, *calls) for n in inspect.signature(call).parameters}
    fields = {*Options.__struct_fields__, *config_schema().__struct_fields__}
    assert {*edgerun.__all__, *members, *arguments, *fields} - code_words("api") == {"self"}


OWN_PAGES = {
    "doctor": "install",
    "eval": "accuracy",
    "fix": "check",
    "identify": "settings",
    "pack": "without-a-board",
    "bench": "performance",
    "prompts": "tasks",
    "split": "own-model",
    "compare": "accuracy",
    **{name: name for name in ("check", "serve")},
}


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_flag_is_on_the_commands_page_or_its_own(name):
    words = code_words("commands", OWN_PAGES.get(name, "commands"))
    flags = [each.opts for each in main.get_command(None, name).params if each.opts[0][0] == "-"]
    assert name in words
    assert [spellings for spellings in flags if words.isdisjoint(spellings)] == []

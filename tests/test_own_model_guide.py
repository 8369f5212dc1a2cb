"""Follows docs/own-model.md from top to bottom, as a reader with no board and no compiler does."""

import runpy
import shlex
import sys
from pathlib import Path

from click.testing import CliRunner

from edgerun.cli import main
from tests.support import pages
from tests.support.pages import ROOT

BLOCKS = pages.blocks(ROOT / "docs/own-model.md")


def test_the_guide_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    (tmp_path / "clone").mkdir()
    monkeypatch.chdir(tmp_path / "clone")
    steps = []
    for block in BLOCKS:
        if block.language == "toml":
            Path("sorter.edgerun.toml").write_text(block.text)
        elif block.language == "python" and "torch" not in block.text:
            exec(block.text, {})
            assert capsys.readouterr().out == block.text.rpartition("# ")[2]
            steps.append("run")
        for line, shown in block.commands():
            program, *words = shlex.split(line)
            if program == "python":
                monkeypatch.setattr(sys, "argv", words)
                runpy.run_path(str(ROOT / words[0]), run_name="__main__")
            elif program == "cd":
                monkeypatch.chdir(*words)
            elif program == "edgerun":
                done = CliRunner().invoke(main, words, catch_exceptions=False)
                assert pages.shows(shown, done.output), f"{line}\n{done.output}"
                steps.append(words[0] + ("!" if done.exit_code else ""))
    # A "!" marks a step that the guide shows failing.
    expected = "inspect predict! identify eval check! fix split predict compare compare! run"
    assert " ".join(steps) == expected

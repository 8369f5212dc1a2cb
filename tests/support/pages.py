"""The manual's pages, taken apart into prose and code blocks."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [
    page for folder in (".", "docs", "examples") for page in sorted(ROOT.glob(f"{folder}/*.md"))
]
_FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file_name(self):
        """Where a guide says to save it, in a comment on its first line."""
        return (named := re.match(r"# (\S+\.py)\n", self.text)) and named[1]

    def commands(self):
        """Each command line, with the output that a `console` block shows for it."""
        text = self.text.replace("\\\n", " ")
        if self.language == "console":
            return [tuple(part.split("\n", 1)) for part in re.split(r"(?m)^\$ ", text)[1:]]
        return [(line, None) for line in text.splitlines() if self.language in ("sh", "")]


def blocks(page):
    found = _FENCED.findall(page.read_text())
    return [Block(language, re.sub(f"(?m)^{indent}", "", text)) for indent, language, text in found]


def prose(page):
    return _FENCED.sub("", page.read_text())


def edgerun_arguments(line):
    """What follows `edgerun` in a line of shell, or None if it runs something else."""
    if not (start := re.match(r"\s*(\w+=\S* +)*(\S*/)?edgerun ", line)):
        return None
    return shlex.split(re.split(r" (?:\||>|&&) ", line[start.end() :])[0], comments=True)


def shows(expected, output):
    """Whether `output` is the text that a page shows, where `...` stands for anything."""
    pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", expected)))
    return bool(re.fullmatch(pattern, output, re.S))

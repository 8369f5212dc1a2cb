"""What the doctor reports."""

import getpass
import os
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from edgerun.vendors.diagnoses import Finding


@dataclass(frozen=True)
class Report:
    system: dict[str, str]
    versions: dict[str, str | None]
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return all(finding.status != "problem" for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        """Fit to publish: without home folders and the user's name."""
        findings = [{**asdict(item), "cause": without_user(item.cause)} for item in self.findings]
        return {
            "ok": self.ok,
            "system": self.system,
            "versions": self.versions,
            "findings": findings,
        }


def without_user(text: str) -> str:
    if home := os.path.expanduser("~").rstrip(os.sep):  # noqa: PTH111 - Path's own may raise
        text = re.sub(rf"{re.escape(home)}(?![\w-])", "~", text)
    text = re.sub(r"/(?:home|Users)/[\w.@-]+", "~", text)
    users = [os.environ.get("SUDO_USER")]
    with suppress(KeyError, OSError):  # a container's user may have no name
        users.append(getpass.getuser())
    for user in filter(None, users):
        text = re.sub(rf"\b{re.escape(user)}\b", "<user>", text)
    return text

"""How the models of one process divide a Metis among themselves."""

import os
import threading
from collections.abc import Iterable
from typing import Any, Protocol


class Tenant(Protocol):
    pid: int
    batch: int  # the cores of one instance
    shares: bool  # it did not ask for a number of cores

    @property
    def instance_cards(self) -> list[str]:
        """The card of each working instance."""

    def give_up(self, card: str, timeout: float) -> bool:
        """Release one instance on this card, once it is idle. False if none was in time."""

    def take_back(self, card: Any) -> None:
        """Take the card's free cores again."""


tenants: set[Tenant] = set()
moving_cores = threading.RLock()  # so that no third model takes the cores freed for a second


def neighbours(cards: Iterable[str]) -> list[Tenant]:
    """This process's models on any of these cards."""
    names = set(cards)
    return [t for t in tenants.copy() if t.pid == os.getpid() and names & set(t.instance_cards)]


def can_make_room(card: Any, newcomer: Tenant) -> bool:
    """Whether an instance would find cores if this process's models gave up all that they may."""
    kept = 0
    for tenant in neighbours([card.name]):
        cards = tenant.instance_cards
        here = cards.count(card.name)
        kept += tenant.batch * (int(here == len(cards)) if tenant.shares else here)
    return bool(kept + newcomer.batch <= card.subdevice_count)


def choose_donor(card: str, newcomer: Tenant) -> Tenant | None:
    """The next model to give up an instance: the one with most cores, until shares are even."""
    able = [t for t in neighbours([card]) if t.shares and len(t.instance_cards) > 1]
    if held := _cores(newcomer):
        able = [t for t in able if _cores(t) - t.batch >= held + max(t.batch, newcomer.batch)]
    return max(able, key=_cores, default=None)


def explain_refusal(cards: Iterable[str], newcomer: Tenant) -> str | None:
    """Why the models that this process has on these cards make no room. None if it has none."""
    others, batch = neighbours(cards), newcomer.batch
    if not others:
        return None
    largest = max(batch, *(tenant.batch for tenant in others))
    if largest >= 4:
        whose = "This model" if batch == largest else "Another Model of this process"
        return (
            f"{whose} is a batch-{largest} build, which takes {largest} cores at once and cannot "
            "share a card. Compile both models for batch 1, or close the other one."
        )
    return (
        f"This model needs {batch} of the cores, and the other Models of this process have none "
        'to spare: each keeps one instance, or all that device_options["cores"] asked for. '
        "Close one, or lower its `cores`."
    )


def _cores(tenant: Tenant) -> int:
    return len(tenant.instance_cards) * tenant.batch

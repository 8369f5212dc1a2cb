"""How the models of one process divide the cores of a Metis among themselves."""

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

    def give_up(self, card: str, timeout: float) -> None:
        """Release one instance on this card, once it is idle."""

    def take_back(self, card: Any) -> None:
        """Take the card's free cores again."""


tenants: set[Tenant] = set()
moving_cores = threading.RLock()  # so that no third model takes the cores freed for a second


def neighbours(cards: Iterable[str]) -> list[Tenant]:
    """This process's models on any of these cards."""
    names = set(cards)
    return [t for t in tenants.copy() if t.pid == os.getpid() and names & set(t.instance_cards)]


def choose_donors(card: str, batch: int, most: int) -> list[Tenant]:
    """A model for each instance to be released, so that a new model gets about an even share.

    The newcomer takes `batch` cores at a time, and `most` in all. Empty if it cannot get in.
    """
    held = {tenant: tenant.instance_cards for tenant in neighbours([card]) if tenant.shares}
    donors: list[Tenant] = []
    freed = needed = 0
    while freed < most:
        able = [tenant for tenant, cards in held.items() if card in cards and len(cards) > 1]
        if not able:
            break
        richest = max(able, key=lambda tenant: len(held[tenant]) * tenant.batch)
        left = (len(held[richest]) - 1) * richest.batch
        if freed >= batch and left < freed + richest.batch:
            break
        held[richest].remove(card)
        donors.append(richest)
        if (freed + richest.batch) // batch > freed // batch:
            needed = len(donors)  # cores short of a whole instance would be of no use
        freed += richest.batch
    return donors[:needed]


def explain_refusal(cards: Iterable[str], batch: int) -> str | None:
    """Why the models that this process has on these cards make no room. None if it has none."""
    others = neighbours(cards)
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

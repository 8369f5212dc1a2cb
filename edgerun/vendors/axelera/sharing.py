"""How the models of one process divide the cores and L2 memory of a Metis among themselves."""

import os
import threading
from collections.abc import Iterable
from typing import Any, Protocol

from edgerun.vendors.axelera.program import L2_QUARTERS


class Tenant(Protocol):
    pid: int
    batch: int  # the cores of one instance
    l2_share: int  # the quarters of L2 memory of one instance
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


def footprint(tenant: Tenant) -> int:
    """The quarters of a card that one instance takes, in cores or in memory."""
    return max(tenant.batch, tenant.l2_share)


def lacks_memory(card: str, tenant: Tenant) -> bool:
    """Whether this process's instances leave a core for one more, but too little L2 memory."""
    others = {tenant, *neighbours([card])}
    instances = [t for t in others for name in t.instance_cards if name == card] + [tenant]
    # Where no instance takes more memory than cores, the runtime's count of cores decides.
    return sum(t.l2_share for t in instances) > max(L2_QUARTERS, sum(t.batch for t in instances))


def choose_donors(card: str, newcomer: Tenant, cores: int) -> list[Tenant]:
    """A model for each instance to be released, so that a new model gets about an even share.

    The newcomer wants `cores` in all. Empty if it cannot get in.
    """
    size, others = footprint(newcomer), neighbours([card])
    held = {tenant: tenant.instance_cards for tenant in others if tenant.shares}
    unused = L2_QUARTERS - sum(footprint(t) * t.instance_cards.count(card) for t in others)
    # Unused memory counts, but not unused cores: another process may hold those.
    freed = max(min(unused, size - newcomer.batch), 0)
    donors: list[Tenant] = []
    needed = 0
    while freed < cores // newcomer.batch * size:
        able = [tenant for tenant, cards in held.items() if card in cards and len(cards) > 1]
        if not able:
            break
        richest = max(able, key=lambda tenant: len(held[tenant]) * footprint(tenant))
        gain = footprint(richest)
        if freed >= size and (len(held[richest]) - 1) * gain < freed + gain:
            break
        held[richest].remove(card)
        donors.append(richest)
        if (freed + gain) // size > freed // size:
            needed = len(donors)  # room short of a whole instance would be of no use
        freed += gain
    return donors[:needed]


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
    if any(tenant.l2_share > tenant.batch for tenant in (newcomer, *others)):
        theirs = " and ".join(f"{tenant.l2_share}/4" for tenant in others)
        return (
            f"An instance of this model takes {newcomer.l2_share}/4 of the L2 memory, and those of "
            f"this process's other Models take {theirs}. Close one, or compile them with "
            "resources_used=0.25."
        )
    return (
        f"This model needs {batch} of the cores, and the other Models of this process have none "
        'to spare: each keeps one instance, or all that device_options["cores"] asked for. '
        "Close one, or lower its `cores`."
    )

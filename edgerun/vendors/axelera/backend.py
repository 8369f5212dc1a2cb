"""The Axelera Metis, through `axelera.runtime`."""

import logging
import os
import re
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import msgspec

from edgerun.core.arrays import Array
from edgerun.core.buffers import BufferPool
from edgerun.core.spec import ModelSpec
from edgerun.errors import DeviceBusy, DeviceError, DeviceNotFound, DeviceTimeout, InputError
from edgerun.vendors.axelera.batches import Batches
from edgerun.vendors.axelera.faults import describe_faults
from edgerun.vendors.axelera.instance import DELAY, Instance, LoadedBuild, LoadRefused
from edgerun.vendors.axelera.runtime import (
    connect,
    describe,
    is_fitted,
    is_idle,
    release,
    vendor_errors,
)
from edgerun.vendors.axelera.sharing import (
    can_make_room,
    choose_donor,
    explain_refusal,
    moving_cores,
    neighbours,
    tenants,
)
from edgerun.vendors.axelera.workers import Job, Workers
from edgerun.vendors.backend import DeviceOptions, parse_device_options

__all__ = ["AxeleraBackend", "AxeleraOptions", "describe", "is_fitted"]

_POLL_SECONDS = 0.05
_L2_SHARES = (1, 2, 3, 4)  # the runtime deals out a card's L2 memory in quarters
_ABOUT_MEMORY = re.compile("alloc|memory", re.IGNORECASE)


class AxeleraOptions(DeviceOptions):
    cores: Annotated[int, msgspec.Meta(ge=1)] | None = None
    clock_mhz: Annotated[int, msgspec.Meta(ge=1)] | None = None
    mvm_limit: Annotated[int, msgspec.Meta(ge=1, le=100)] | None = None  # percent
    l2_share: Annotated[int, msgspec.Meta(ge=1, le=4)] | None = None  # quarters, for each instance
    double_buffer: bool = False


def _send(workers: Workers[Instance], pool: BufferPool, inputs: Sequence[Array]) -> Sequence[Array]:
    job = Job(inputs, pool.borrow())
    workers.run(job)
    return job.outputs


class AxeleraBackend:
    """Runs a build on as many cores of one card as will take it, and later of other free cards."""

    def __init__(
        self, spec: ModelSpec, device_id: str | None, options: Mapping[str, Any], timeout: float
    ) -> None:
        self._options = parse_device_options(options, AxeleraOptions)
        self._spec = spec
        self._timeout = timeout
        self._frames = [(t.frame.shape, t.dtype) for t in spec.fed_inputs]
        self._outputs = BufferPool((t.shape, t.dtype) for t in spec.outputs)
        self.pid = os.getpid()
        self.batch = spec.inputs[0].batch
        asked = self._options.l2_share
        self._l2_shares = (asked,) if asked else _L2_SHARES[self.batch - 1 :]
        self.shares = self._options.cores is None
        self._may_acquire = self.shares and device_id is None
        self._build = LoadedBuild(spec, holder=self)
        self._workers = workers = Workers(timeout, self._build.unload)
        self._send = partial(_send, workers, self._outputs)
        self._stages = DELAY + 1 if self._options.double_buffer else 1  # calls from frame to answer
        # A double-buffered instance runs a filler unless one more batch is already waiting.
        places = self._stages + self._options.double_buffer
        self._batches = Batches(spec.fed_inputs, self._send, lambda: len(workers.cards) * places)
        try:
            with moving_cores:
                self._load_on_some_card(self._cards(device_id))
                tenants.add(self)
        except BaseException as error:
            self.close()
            may_be_set_up = isinstance(error, DeviceError) and not isinstance(error, DeviceBusy)
            if may_be_set_up and (faults := describe_faults()):
                raise type(error)(f"{error}{faults}") from error.__cause__
            raise

    @property
    def parallel(self) -> int:
        return len(self._workers.cards) * self.batch * self._stages

    @property
    def capacity(self) -> int:
        """A batch's frames all come back at once, so it takes more of them to cover the gap."""
        return self.parallel if self.batch == 1 else self.parallel * 3 // 2

    @property
    def hung(self) -> int:
        return self._workers.hung

    @property
    def instance_cards(self) -> list[str]:
        return self._workers.cards.copy()

    def run(self, inputs: Sequence[Array], *, wait_for_batch: bool = False) -> Sequence[Array]:
        # The runtime takes a bare pointer, so a wrong buffer would not be a mere exception.
        given = [(buffer.shape, buffer.dtype) for buffer in inputs if buffer.flags.carray]
        if given != self._frames or len(given) != len(inputs):
            raise InputError(
                f"The Metis takes writable C-contiguous buffers {self._frames}, "
                f"not {[(buffer.shape, buffer.dtype) for buffer in inputs]} as given."
            )
        return self._send(inputs) if self.batch == 1 else self._batches.run(inputs, wait_for_batch)

    def acquire_free_devices(self) -> None:
        if not self._may_acquire or os.getpid() != self.pid:
            return
        with moving_cores:
            if self._may_acquire:
                self._may_acquire = False
                self._take_free([c for c in self._fitted if c.name not in self.instance_cards])

    def close(self) -> None:
        self._may_acquire = False
        tenants.discard(self)
        self._workers.close()
        self._build.drop(self)

    def give_up(self, card: str, timeout: float) -> bool:
        is_released = self._workers.dismiss(card, timeout)
        self._name_cards()
        return is_released

    def take_back(self, card: Any) -> None:
        self._take_free([card])

    def _cards(self, device_id: str | None) -> list[Any]:
        with vendor_errors("list its cards"):
            self._fitted = cards = list(self._build.context.list_devices())
        if not cards:
            raise DeviceNotFound(
                "The Axelera runtime sees no Metis card. Check with `axdevice` that the card is "
                "fitted and the metis-dkms driver loaded; a container needs /dev/metis* passed "
                'in. To run with no card, pass emulate="float.onnx".'
            )
        chosen = [c for i, c in enumerate(cards) if device_id in (None, str(i), c.name)]
        if not chosen:
            known = ", ".join(f"{index} ({card.name})" for index, card in enumerate(cards))
            raise DeviceNotFound(f"There is no Metis {device_id!r}. Choose one of: {known}.")
        return chosen

    def _load_on_some_card(self, cards: list[Any]) -> None:
        """Take the first card with room, or else a share of one from other models."""
        refusals: dict[str, DeviceError] = {}
        for attempt in (self._occupy, self._borrow):
            for card in cards:
                try:
                    attempt(card)
                except (DeviceBusy, LoadRefused) as error:
                    refusals[card.name] = error
                if self.instance_cards:
                    return
        refusal = max(refusals.values(), key=lambda error: isinstance(error, LoadRefused))
        if reason := self._explain(refusal, cards):
            raise reason from refusal.__cause__
        raise refusal

    def _explain(self, refusal: DeviceError, cards: list[Any]) -> DeviceError | None:
        """A better error than the runtime's, if the cause shows."""
        names = [card.name for card in cards]
        if isinstance(refusal, LoadRefused):
            if not (neighbours(names) and _ABOUT_MEMORY.search(str(refusal.__cause__))):
                return None
            return DeviceBusy(
                f"{refusal} Other Models of this process hold part of that memory. Close one, or "
                "compile them with resources_used=0.25."
            )
        if reason := explain_refusal(names, self):
            return DeviceBusy(f"The Metis has no room. {reason}")
        for card in cards:
            if self.batch < card.subdevice_count and is_idle(self._build.context, card):
                return DeviceError(
                    f"Nothing holds {card.name}, yet the runtime connects only to all of its "
                    f"cores, not to {self.batch}: {refusal.__cause__}. Update the metis-dkms "
                    f"driver, or compile the model for batch {card.subdevice_count}."
                )
        return None

    def _borrow(self, card: Any) -> None:
        """Have other models give up one instance at a time, and try after each.

        Only the runtime knows what fits. The donors take back whatever this model cannot use.
        """
        if not can_make_room(card, self):
            return
        donors, refusal = [], None
        try:
            while self._wants_more(card) and (donor := choose_donor(card.name, self)):
                donors.append(donor)
                if not donor.give_up(card.name, self._timeout):
                    break
                try:
                    self._occupy(card)
                except (DeviceBusy, LoadRefused) as error:
                    refusal = error
        finally:
            for donor in dict.fromkeys(donors):
                donor.take_back(card)
        if refusal and not self.instance_cards:
            raise refusal

    def _take_free(self, cards: list[Any]) -> None:
        if not self._build.hold(cards):  # against a `close` on another thread
            return
        try:
            for card in cards:
                try:
                    self._occupy(card)
                except DeviceError as error:
                    logging.getLogger("edgerun").info("Leaving out %s. %s", card.name, error)
        finally:
            self._build.drop(cards)

    def _occupy(self, card: Any) -> None:
        batch, available = self.batch, card.subdevice_count
        cores = self._options.cores or available
        if not batch <= cores <= available:
            raise DeviceError(
                f"Cannot run on {cores} cores: this build takes {batch} at a time and {card.name} "
                f'has {available}. Change device_options["cores"], or use another build.'
            )
        if card.name not in self.instance_cards:
            self._configure(card, batch)
        while self._wants_more(card):
            try:
                self._workers.add(self._load(card))
            except DeviceError as error:
                if not (held := self.instance_cards.count(card.name) * batch):
                    raise
                logging.getLogger("edgerun").info("Using %d of %d cores. %s", held, cores, error)
                break
        self._name_cards()

    def _wants_more(self, card: Any) -> bool:
        cores: int = self._options.cores or card.subdevice_count
        return (self.instance_cards.count(card.name) + 1) * self.batch <= cores

    def _load(self, card: Any) -> Instance:
        """Load with the smallest L2 allocation that works. Later instances use the same."""
        for share in self._l2_shares:
            try:
                instance = Instance(
                    self._build, card, self._spec, share, self._options.double_buffer
                )
            except LoadRefused as error:
                if share == self._l2_shares[-1]:
                    raise
                logging.getLogger("edgerun").info("Trying a larger share of memory. %s", error)
            else:
                self._l2_shares = (share,)
                break
        return instance

    def _name_cards(self) -> None:
        if cards := dict.fromkeys(self.instance_cards):
            self.device = f"axelera:{','.join(cards)}"

    def _configure(self, card: Any, batch: int) -> None:
        context, settings = self._build.context, {}
        if self._options.clock_mhz:
            settings["clock_profile"] = self._options.clock_mhz
        if self._options.mvm_limit:
            for core in range(card.subdevice_count):
                settings[f"mvm_utilisation_core_{core}"] = self._options.mvm_limit
        if not settings:
            return
        with vendor_errors(f"configure {card.name}"):
            release(connect(context, card, batch))  # leave a busy card as it is
            deadline = time.monotonic() + self._timeout
            ready = context.configure_device(card, **settings)
            while not ready:
                if time.monotonic() > deadline:
                    raise DeviceTimeout(
                        f"{card.name} did not apply {settings} within {self._timeout:g} s. "
                        "Raise `timeout`, or check the card with `axdevice`."
                    )
                time.sleep(_POLL_SECONDS)
                ready = context.device_ready(card)

"""The chips' temperatures, read only when asked for."""

import math
import threading
from time import monotonic

from edgerun.model import Model
from edgerun.vendors.registry import all_vendors

_FRESH_SECONDS = 5.0
_PATIENCE_SECONDS = 0.5


class Thermometer:
    """Reads on a thread of its own, since a chip in trouble may never answer."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._reader: threading.Thread | None = None
        self._readings: dict[str, float] = {}
        self._asked_at = -math.inf

    def read(self) -> dict[str, float]:
        """Degrees Celsius by chip. Empty where the vendor gives none, or not in time."""
        with self._lock:
            is_reading = self._reader is not None and self._reader.is_alive()
            if monotonic() - self._asked_at > _FRESH_SECONDS and not is_reading:
                self._asked_at, self._readings = monotonic(), {}
                self._reader = threading.Thread(target=self._ask, name="edgerun-heat", daemon=True)
                self._reader.start()
                self._reader.join(_PATIENCE_SECONDS)
            return self._readings

    def _ask(self) -> None:
        name, _, device_ids = self._model.device.partition(":")
        for vendor in all_vendors():
            if vendor.name == name:
                self._readings = vendor.temperatures(device_ids)

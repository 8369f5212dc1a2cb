"""Many frames in flight: sources, order, fairness and drops. Knows no model, only functions."""

from edgerun.streaming.stream import Stream

__all__ = ["Stream"]

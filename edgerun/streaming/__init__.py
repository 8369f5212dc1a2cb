"""Many frames in flight: sources, order, fairness and drops."""

from edgerun.streaming.stream import Stream

__all__ = ["Stream"]

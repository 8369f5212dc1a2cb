"""`edgerun identify`: finds a model's missing settings by trial. See docs/settings.md."""

from edgerun.tools.identify.identifying import Report, Trial, identify, write_settings

__all__ = ["Report", "Trial", "identify", "write_settings"]

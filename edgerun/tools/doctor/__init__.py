"""Finds what keeps a model from running on this machine. Downloads nothing, and writes no log."""

from edgerun.tools.doctor.examination import Report, examine
from edgerun.vendors.diagnoses import Finding

__all__ = ["Finding", "Report", "examine"]

"""Finds what keeps a model from running on this machine. Downloads nothing, and writes no log."""

from edgerun.tools.doctor.examination import examine
from edgerun.tools.doctor.report import Report
from edgerun.vendors.diagnoses import Finding

__all__ = ["Finding", "Report", "examine"]

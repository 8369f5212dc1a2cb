"""Finds what keeps a model from running on this machine. Downloads nothing, and writes no log."""

from edgerun.tools.doctor.examination import examine
from edgerun.tools.doctor.findings import Finding, Report

__all__ = ["Finding", "Report", "examine"]

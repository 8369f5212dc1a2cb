"""Rewrites an ONNX file without the patterns that a compiler refuses, and compares the outputs."""

from edgerun.tools.fix.fixing import Report, fix
from edgerun.tools.fix.verifying import Difference

__all__ = ["Difference", "Report", "fix"]

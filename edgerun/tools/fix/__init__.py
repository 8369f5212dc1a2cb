"""An ONNX file rewritten without the patterns that a compiler refuses, and proved the same."""

from edgerun.tools.fix.fixing import Report, fix
from edgerun.tools.fix.verifying import Difference

__all__ = ["Difference", "Report", "fix"]

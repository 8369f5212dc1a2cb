"""What is known to stop a vendor's compiler. Finding nothing does not mean that it will compile."""

from edgerun.tools.check.checking import RULES, check
from edgerun.tools.check.findings import REFUSAL, RISKY, TARGETS, Finding, Target

__all__ = ["REFUSAL", "RISKY", "RULES", "TARGETS", "Finding", "Target", "check"]

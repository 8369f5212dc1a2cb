"""A float network as a device graph between two host graphs, ready for a vendor's compiler."""

from edgerun.tools.split.splitting import TOLERANCE, Refused, Report, split

__all__ = ["TOLERANCE", "Refused", "Report", "split"]

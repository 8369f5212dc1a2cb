"""Networks that find text (DB) and that read a line of it (CTC)."""

from edgerun.decode.families.text.family import FAMILY

__all__ = ["FAMILY"]

"""`edgerun predict`"""

from edgerun.cli.predict.command import predict

__all__ = ["predict"]

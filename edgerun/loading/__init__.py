"""From a source to a preprocessor, a backend and a decoder, all chosen once."""

from edgerun.loading.devices import open_backend
from edgerun.loading.plan import ModelPlan, prepare_floats
from edgerun.loading.source import Labels, ModelSource, read_source

__all__ = ["Labels", "ModelPlan", "ModelSource", "open_backend", "prepare_floats", "read_source"]

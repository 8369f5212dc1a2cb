"""The settings that a recording brings to its replay."""

from edgerun.core.config import Settings, parse_config
from edgerun.core.spec import ModelSpec
from edgerun.runtime.recording.format import model_hash
from edgerun.runtime.recording.reader import Recording


def adopt_recorded(recording: Recording, spec: ModelSpec, settings: Settings) -> None:
    """A replay needs no setting that its recording holds, or that 0.2 did not ask for."""
    sha256 = model_hash(spec)
    own = [header for header in recording._headers.values() if header.session.sha256 == sha256]
    settings.is_stored = any(h.session.versions.get("edgerun", "").startswith("0.2.") for h in own)
    if kept := next((h.preprocessing for h in reversed(own) if h.preprocessing), None):
        values = {**kept.get("normalization", {}), "channels": kept.get("channels")}
        settings.recorded = parse_config(values, str(recording.path))

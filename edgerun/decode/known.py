"""What a vendor's model zoo says of a network that has a model's name and shapes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edgerun.core.config import Config


@dataclass(frozen=True)
class KnownNetwork:
    """A retrained file keeps its name, so all of this is only assumed.

    Attributes:
        name: For messages, such as "the Acme zoo's resnet18".
        decoding: Settings for the resolver: `task`, and any of `head`, `anchors` and the like.
        defaults: Its resize and its labels, which replace those of the family.
    """

    name: str
    decoding: Mapping[str, Any]
    defaults: Config

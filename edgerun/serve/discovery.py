"""Home Assistant's MQTT discovery: each source is a device, with its counts as sensors."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import edgerun

Device = dict[str, Any]


def device_of(
    server: str, source: str, counts: Mapping[str, Any], counts_topic: str, status_topic: str
) -> tuple[str, Device]:
    """Its id, which may hold only letters, digits, _ and -, and its configuration."""
    key = f"edgerun_{server}_{hashlib.sha256(source.encode()).hexdigest()[:8]}"
    is_live = "{{ 'online' if value_json.state == 'live' else 'offline' }}"
    online = [{"topic": status_topic}]
    # A total holds while a camera is down. What is in view or inside does not.
    watching = [*online, {"topic": counts_topic, "value_template": is_live}]
    components = {}

    def add(part: str, name: str, value: str, **more: Any) -> None:
        components[part] = {
            "platform": "sensor",
            "unique_id": f"{key}_{part}",
            "name": name,
            "value_template": f"{{{{ {value} }}}}",
            "availability": watching,
            "availability_mode": "all",
            **more,
        }

    add("in_view", "in view", "value_json.in_view.values() | sum", state_class="measurement")
    for boundary in counts["boundaries"]:
        # By id, so that no name goes into a template, and a new name keeps the sensor's history.
        shape, name = boundary["id"], boundary["name"]
        own = f"(value_json.boundaries | selectattr('id', 'eq', '{shape}') | first)"
        for way in "in", "out":
            # With no stored total this gives empty text, which leaves the sensor as it was.
            total = f"{own}['{way}'].values() | sum if '{way}' in {own}"
            rising = {"state_class": "total_increasing", "availability": online}
            add(f"{shape}_{way}", f"{name} {way}", total, **rising)
        if boundary["kind"] == "zone":
            inside = f"{own}.occupancy.values() | sum"
            add(f"{shape}_inside", f"{name} inside", inside, state_class="measurement")
            binary = {"platform": "binary_sensor", "device_class": "occupancy"}
            add(f"{shape}_occupied", name, f"'ON' if {inside} else 'OFF'", **binary)
    return key, {
        "device": {"identifiers": [key], "name": source},
        "origin": {"name": "edgerun", "sw_version": edgerun.__version__},
        "state_topic": counts_topic,
        "components": components,
    }


def messages(
    before: Mapping[str, Device], now: Mapping[str, Device]
) -> Iterator[tuple[str, Device | None]]:
    """By topic. Retained configurations outlive the server, so what has gone must be taken back."""
    for topic in before.keys() - now.keys():
        yield topic, None
    for topic, device in now.items():
        old = before.get(topic, {}).get("components", {})
        if gone := old.keys() - device["components"].keys():
            removals = {part: {"platform": old[part]["platform"]} for part in gone}
            yield topic, {**device, "components": device["components"] | removals}
        yield topic, device

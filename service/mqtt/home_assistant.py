"""Each camera as a device in Home Assistant, through MQTT discovery."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from paho.mqtt.client import MQTTMessage

from ...bundle import ANOMALY, Manifest
from ...core import VERSION
from ...runtime.types import NONE, UNKNOWN
from ..camera_state import CameraState
from ..state import FEW_LABELS, SiteState
from ..totals import DIRECTIONS
from .broker import Broker

PREFIX = "homeassistant"
CONFIGS = f"{PREFIX}/+/+/config"
ACCEPT_VIEW = "accept_view"  # under a camera's topic
RESTING = re.compile(
    r"(no|not|none|off|ok|good|normal|empty|free|vacant|clear|closed|absent|background)(\b|_)", re.I
)
# Home Assistant keeps these states for an entity that has none, and takes 255 characters.
SHOWN_AS = {UNKNOWN: "unrecognised", "None": NONE, "unavailable": "not available"}

Entity = tuple[str, str, dict[str, Any]]  # its platform, what tells it from all others, and its config


def configs(broker: Broker, site: SiteState) -> dict[str, bytes]:
    """By their topics."""
    found = {}
    for camera in site.cameras.values():
        topics = broker.availability, broker.topic(camera.name, "availability")
        shared = {
            "availability": [{"topic": topic} for topic in topics],
            "availability_mode": "all",
            "device": {
                "identifiers": [_id(broker.topic(camera.name))],
                "name": camera.name,
                "manufacturer": "gearshift",
                "sw_version": VERSION,
            },
        }
        entities = [
            *_of_camera(broker, camera, site),
            *_of_totals(broker, camera, site),
            *_of_rules(broker, camera, site),
            *_diagnostics(broker, camera),
        ]
        entities += (each for part in camera.config.parts for each in _of_part(broker, camera, part, site))
        for platform, key, config in entities:
            whole = {"unique_id": _id(key), **shared, **config}
            found[f"{PREFIX}/{platform}/{_id(key)}/config"] = msgspec.json.encode(whole)
    return found


def picture_topic(broker: Broker, camera: str, rule: str | None = None) -> str:
    """Apart from our own topics, which a program may take to be all text."""
    key = broker.topic(camera, "rules", rule, "picture") if rule else broker.topic(camera, "picture")
    return f"{PREFIX}/image/{_id(key)}/picture"


def remove_if_outdated(broker: Broker, heard: MQTTMessage) -> None:
    """An entity that an earlier run of this service left. Its availability says whose it is."""
    if heard.retain and heard.topic not in broker.retained:
        with suppress(ValueError, TypeError, KeyError, RecursionError):  # another program's
            config = json.loads(heard.payload)
            if broker.availability in (topics := [each["topic"] for each in config["availability"]]):
                for topic in filter(
                    None, [heard.topic, *map(config.get, ("state_topic", "image_topic")), *topics]
                ):
                    broker.remove(topic)


def _of_part(broker: Broker, camera: CameraState, part: str | None, site: SiteState) -> Iterator[Entity]:
    state = broker.topic(camera.name, part, "label")
    label = f"{_literal(SHOWN_AS)}.get(value_json.label, value_json.label)[:255]"
    yield _reading("sensor", part or "Label", state, None, label, **_attributes(state))
    # An unknown's score is its strangeness, on a scale of its own.
    score = f"none if value_json.label == '{UNKNOWN}' else value_json.get('score')"
    yield _reading("sensor", _named(part, "score"), state, "score", score, suggested_display_precision=2)
    if camera.has_tracks:
        return
    model = site.manifest(camera.config.model_of(part))
    if model.multi_label and len(model.labels) <= FEW_LABELS:
        held = broker.topic(camera.name, part, "labels")
        for each in (label for label in model.labels if label not in site.events.settings.ignored):
            value = f"'ON' if {_literal(each)} in value_json.labels else 'OFF'"
            yield _reading("binary_sensor", _named(part, each), held, each, value)
    elif len(model.labels) == 2:
        off, on = _resting_first(model, site)
        states = {NONE if off in site.events.settings.ignored else off: "OFF", on: "ON"}
        value = f"{_literal(states)}.get(value_json.label)"
        yield _reading("binary_sensor", _named(part, on), state, f"is {on}", value)


def _of_camera(broker: Broker, camera: CameraState, site: SiteState) -> Iterator[Entity]:
    counts, started = broker.topic(camera.name, "counts"), broker.topic(camera.name, "started")
    for label in (
        site.counted_labels(camera) if len(camera.config.regions) > 1 or camera.config.tracking else ()
    ):
        name = f"{SHOWN_AS.get(label, label)} count"
        value = f"value_json.get({_literal(label)})"
        yield _reading("sensor", name, counts, label, value, state_class="measurement")
    if types := site.labels(camera):
        yield "event", started, {"name": "Event", "state_topic": started, "event_types": types}
    picture = picture_topic(broker, camera.name)
    yield "image", picture, {"name": "Last event", "image_topic": picture, "content_type": "image/jpeg"}


def _of_totals(broker: Broker, camera: CameraState, site: SiteState) -> Iterator[Entity]:
    """Home Assistant takes a total that falls, as these do at midnight, for the start of a new count."""
    total = partial(_reading, "sensor", state_class="total_increasing")
    for label in site.verdicts_today(camera):
        today = broker.topic(camera.name, "verdicts", "today")
        yield total(f"{label} today", today, label, f"value_json.get({_literal(label)})")
    for line in camera.shapes.lines:
        today = broker.topic(camera.name, "lines", line, "today")
        for direction in DIRECTIONS:
            yield total(f"{line} {direction} today", today, direction, f"value_json['{direction}']")
    for zone in camera.shapes.zones:
        count = broker.topic(camera.name, "zones", zone, "count")
        yield _reading(
            "sensor", f"{zone} count", count, None, "value_json['count']", state_class="measurement"
        )
        yield total(f"{zone} stays today", count, "today", "value_json.today")
        value = "'ON' if value_json['count'] else 'OFF'"
        yield _reading(
            "binary_sensor", f"{zone} occupied", count, "occupied", value, device_class="occupancy"
        )


def _of_rules(broker: Broker, camera: CameraState, site: SiteState) -> Iterator[Entity]:
    """An alert holds while its camera is away, so these follow only the service's availability."""
    own = [{"topic": broker.availability}]
    for rule in site.alerts.rules(camera.name):
        state = broker.topic(camera.name, "rules", rule.name, "alert")
        value = "'ON' if value_json.on else 'OFF'"
        yield _reading("binary_sensor", rule.name, state, None, value, availability=own, **_attributes(state))
        picture = picture_topic(broker, camera.name, rule.name)
        image = {"name": f"{rule.name} picture", "image_topic": picture, "content_type": "image/jpeg"}
        yield "image", picture, image | {"availability": own}


def _diagnostics(broker: Broker, camera: CameraState) -> Iterator[Entity]:
    figures, status = broker.topic(camera.name, "diagnostics"), broker.topic(camera.name, "status")
    reading = partial(_reading, "sensor", entity_category="diagnostic")
    yield reading("Gear", figures, "gear", "value_json.get('gear')")
    if not camera.is_foreign:
        yield reading("Rate", figures, "fps", "value_json.get('fps')", unit_of_measurement="fps")
    value = "value_json.view_change or value_json.status"
    own = [{"topic": broker.availability}]  # without the camera's, or it could never say offline
    yield reading("Status", status, None, value, availability=own, **_attributes(status))
    models = broker.topic(camera.name, "models")
    value = "(value_json.versions.values() | join(', '))[:255] or none"
    yield reading("Model version", models, "version", value, availability=own, **_attributes(models))
    problem = partial(_reading, "binary_sensor", device_class="problem", entity_category="diagnostic")
    for name, key in (("Worth a check", "worth_a_check"), ("Update refused", "error")):
        yield problem(name, models, key, f"'ON' if value_json.{key} else 'OFF'", availability=own)
    if not camera.config.moving:
        accept = broker.topic(camera.name, ACCEPT_VIEW)
        button = {"name": "Accept view", "command_topic": accept, "entity_category": "config"}
        yield "button", accept, button | {"availability": own}


def _resting_first(model: Manifest, site: SiteState) -> list[str]:
    ignored = site.events.settings.ignored
    watched = ANOMALY if model.inspector else model.recall and model.labels[model.recall.index]
    return sorted(
        model.labels, key=lambda each: (each not in ignored, each == watched, not RESTING.match(each))
    )


def _reading(platform: str, name: str, topic: str, what: str | None, value: str, **more: Any) -> Entity:
    """`what` tells it from the topic's other readings. A topic that is being removed holds no JSON."""
    template = f"{{{{ ({value}) if value_json is defined else none }}}}"
    key = topic if what is None else f"{topic} {what}"
    return platform, key, {"name": name, "state_topic": topic, "value_template": template, **more}


def _attributes(topic: str) -> dict[str, str]:
    return {"json_attributes_topic": topic, "json_attributes_template": "{{ value or '{}' }}"}


def _named(part: str | None, what: str) -> str:
    return f"{part} {what}" if part else what[:1].upper() + what[1:]


def _literal(value: object) -> str:
    """JSON's strings are also Jinja's, so a label stays text inside a template."""
    return json.dumps(value, ensure_ascii=False)


def _id(key: str) -> str:
    return f"gearshift_{hashlib.sha256(key.encode()).hexdigest()[:12]}"

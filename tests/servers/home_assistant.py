"""Home Assistant with MQTT alone, on its own Python. Each line on stdin gets its entities as a line of JSON.

This uses its internals, since the `hass` command needs the whole front end. So .ci/run pins its version.
"""

import asyncio
import json
import logging
import sys
from collections import defaultdict
from logging.handlers import BufferingHandler
from pathlib import Path
from unittest.mock import Mock

from homeassistant import auth, bootstrap, config_entries, core, loader, setup
from homeassistant.helpers import device_registry, entity_registry


async def started(folder, port):
    folder.mkdir(exist_ok=True)
    (folder / "configuration.yaml").touch()
    hass = core.HomeAssistant(str(folder))
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    await setup.async_setup_component(hass, "homeassistant", {})
    hass.config.components.add("http")  # left out, as it would listen on every address
    hass.http = Mock()
    await setup.async_setup_component(hass, "mqtt", {})
    if not hass.config_entries.async_entries("mqtt"):
        flow = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
        plain = {"set_client_cert": False, "set_ca_cert": "off"}
        answers = {"broker": "127.0.0.1", "port": port, "other_settings": plain}
        await hass.config_entries.flow.async_configure(flow["flow_id"], answers)
    await hass.async_start()
    return hass


async def described(hass, state):
    entry = entity_registry.async_get(hass).async_get(state.entity_id)
    about = {"state": state.state, "attributes": dict(state.attributes), "category": entry.entity_category}
    if state.domain == "image" and (image := hass.data["image"].get_entity(state.entity_id)):
        about["image"] = (await image.async_image() or b"").hex()
    return about | {"device": device_registry.async_get(hass).async_get(entry.device_id).name}


async def main(folder, port):
    log = BufferingHandler(10_000)
    log.setLevel(logging.WARNING)
    logging.getLogger().addHandler(log)
    hass, history = await started(Path(folder), int(port)), defaultdict(list)

    @core.callback
    def note(event):
        if (new := event.data["new_state"]) and history[new.name][-1:] != [new.state]:
            history[new.name].append(new.state)

    hass.bus.async_listen("state_changed", note)
    while await asyncio.to_thread(sys.stdin.readline):
        states = {state.name: await described(hass, state) for state in hass.states.async_all()}
        complaints = [
            each.getMessage() for each in log.buffer if "mqtt" in each.name or "template" in each.name
        ]
        print(
            json.dumps({"states": states, "history": history, "complaints": complaints}, default=str),
            flush=True,
        )
    await hass.async_stop()


asyncio.run(main(*sys.argv[1:]))

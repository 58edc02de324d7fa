"""Verdicts as pulses on a PLC's coils, over Modbus TCP.

Each inspected place has three coils: reject, heartbeat and pass. A pulse that cannot be sent at once is never
sent, since it would fall on another part.
"""

import logging
import math
import queue
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from ...bundle import ANOMALY
from ...core import GearshiftError, Url, first_line, log, needs_extra, start_thread
from ...runtime.events.event import Event
from ...runtime.types import UNJUDGED
from ..site import Site
from ..state import SiteState
from .contract import Sink

with needs_extra("modbus"):
    from pymodbus.client import ModbusTcpClient
    from pymodbus.exceptions import ModbusException

PORT = 502
REJECT, HEARTBEAT, PASS = COILS = range(3)
PULSE_S = 0.1
GAP_S = 0.02  # between two pulses, for a PLC's scan to see
BEAT_S = 0.5
STALE_S = 0.25  # for a verdict that has waited; also the time that the PLC has to reply
SILENT_S = 3.0  # of a camera or the service's loop, after which the heartbeat stops


class _Pulse(NamedTuple):
    coil: int
    made: float  # on the monotonic clock


def open_sink(site: Site) -> Sink:
    if not any(site.settings.inspected(stream.config) for stream in site.streams):
        raise GearshiftError("--modbus signals an inspector's verdicts, and no camera has one.")
    return Modbus(site.config.modbus or "", site.context.state)


class Modbus(Sink):
    name = "modbus"
    wants = (Event, SiteState)

    def __init__(self, address: str, state: SiteState) -> None:
        url = Url.parse(address if "://" in address else f"modbus://{address}")
        found = re.fullmatch(r"/?(\d{1,3})?(?:\?coil=(\d{1,5}))?", url.path)
        if url.scheme != "modbus" or not found or int(found[1] or 1) > 255 or int(found[2] or 0) > 65000:
            raise GearshiftError("--modbus is HOST, or modbus://HOST:PORT/UNIT?coil=FIRST.")
        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # it logs every try to connect
        self._origin = url.origin
        self._unit = int(found[1] or 1)
        self._first = int(found[2] or 0)
        self._client = ModbusTcpClient(
            url.host.strip("[]"), port=url.port or PORT, timeout=STALE_S, retries=0
        )
        self._state = state
        self._pulses = queue.SimpleQueue[_Pulse | None]()
        self._healthy_until: list[float] = []  # for each place
        self._high_until: dict[int, float] = {}  # by coil
        self._trouble: str | None = None
        self._lost = 0
        self._thread = start_thread(self.name, self._work)

    def problem(self) -> str | None:
        return self._trouble

    def items(self, record: Event | SiteState) -> Iterator[_Pulse]:
        state = self._state
        places = [(camera, part) for camera in state.cameras.values() for part in state.inspected(camera)]
        self._healthy_until = [camera.heard + SILENT_S if camera.is_online else 0 for camera, _ in places]
        if isinstance(record, Event) and record.event == "verdict":
            for at, (camera, part) in enumerate(places):
                if (camera.name, part) == (record.source, record.region):
                    coil = REJECT if record.label in (ANOMALY, UNJUDGED) else PASS
                    yield _Pulse(len(COILS) * at + coil, time.monotonic())

    def send(self, item: _Pulse) -> None:
        self._pulses.put(item)

    def finish(self) -> None:
        self.close()
        if self._lost:
            raise OSError(self._trouble or f"{self._lost} verdicts came too fast for its coils")

    def close(self) -> None:
        self._pulses.put(None)
        self._thread.join(2)

    def _work(self) -> None:
        while True:
            beat = BEAT_S - time.monotonic() % BEAT_S
            ends = min(self._high_until.values(), default=math.inf) - time.monotonic()
            try:
                pulse = self._pulses.get(timeout=max(min(beat, ends), 0))
            except queue.Empty:
                self._write()
                continue
            if pulse is None:
                break
            self._begin(pulse)
        time.sleep(PULSE_S * bool(self._high_until))
        self._healthy_until = [0] * len(self._healthy_until)
        self._write()
        self._client.close()

    def _begin(self, pulse: _Pulse) -> None:
        """The place's last pulse runs its full length first."""
        first = pulse.coil - pulse.coil % len(COILS)
        if ends := max(self._high_until.get(first + coil, 0) for coil in COILS):
            time.sleep(max(ends - time.monotonic(), 0))
            self._write()
            time.sleep(GAP_S)
        if time.monotonic() - pulse.made <= STALE_S:
            self._high_until[pulse.coil] = time.monotonic() + PULSE_S
            if self._write():
                return
            del self._high_until[pulse.coil]
        self._lost += 1
        log.warning("A verdict did not reach the PLC at %s in time.", self._origin)

    def _write(self) -> bool:
        now = time.monotonic()
        self._high_until = {coil: until for coil, until in self._high_until.items() if until > now}
        is_beat = int(now / BEAT_S) % 2 == 1
        coils = [
            is_beat and now < until if coil == HEARTBEAT else len(COILS) * at + coil in self._high_until
            for at, until in enumerate(self._healthy_until)
            for coil in COILS
        ]
        trouble = None
        try:
            if coils and self._client.write_coils(self._first, coils, device_id=self._unit).isError():
                trouble = (
                    f"it refuses coils {self._first} to {self._first + len(coils) - 1} of unit {self._unit}"
                )
        except (ModbusException, OSError) as error:
            self._client.close()
            trouble = first_line(error) if isinstance(error, OSError) else "it does not answer"
        if trouble and trouble != self._trouble:
            log.warning("The PLC at %s gets no verdicts: %s. Trying again.", self._origin, trouble)
        self._trouble = trouble
        return not trouble

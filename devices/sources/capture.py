"""A camera's frames for ever, through unplugging, reboots, stalls and torn pictures."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count

import cv2

from ...core import GearshiftError, back_off, first_line, log
from ..camera_config import Demand
from .cameras import Camera
from .decoders import Decoding, Grabbed, Skipped
from .routes import Route
from .streams import Frame, Offline, Wanted

FIRST_WAIT_S, LONGEST_WAIT_S = 0.5, 10.0
STALL_S, STALL_FRAMES = 0.5, 4


def capture_for_ever(
    camera: Camera, name: str, stop: threading.Event, wanted: Wanted, demand: Callable[[], Demand]
) -> Generator[Frame | Skipped | Offline, None, None]:
    numbers = count()
    warned = {""}
    decoding = Decoding(demand)
    waits_s = back_off(FIRST_WAIT_S, LONGEST_WAIT_S)

    def frames_by(route: Route) -> Generator[Frame | Skipped, None, None]:
        with closing(_connection(route, name, numbers, wanted, decoding)) as frames:
            for frame in frames:
                if route.warning not in warned:
                    warned.add(route.warning)
                    log.warning("%s: %s", name, route.warning)
                yield frame

    while not stop.is_set():
        filmed = False
        try:
            with closing(_by_best_route(camera, frames_by, demand)) as frames:
                for frame in frames:
                    filmed = True  # only now: a camera may connect and send nothing
                    yield frame
        except (cv2.error, GearshiftError) as error:
            filmed = False
            yield Offline(f"Its frames cannot be read: {first_line(error)}.")
        else:
            if not filmed:  # some give one picture for each connection, and are well
                yield Offline(camera.why_not())
        if filmed:
            waits_s = back_off(FIRST_WAIT_S, LONGEST_WAIT_S)
        stop.wait(next(waits_s))


def _by_best_route(
    camera: Camera,
    frames_by: Callable[[Route], Generator[Frame | Skipped, None, None]],
    demand: Callable[[], Demand],
) -> Generator[Frame | Skipped, None, None]:
    """Yields frames until the camera is lost. A hardware pipeline reopens when another size is needed."""
    needs = demand(), camera.size
    routes = camera.routes(*needs)
    if routes[1:] and camera.is_away():  # or its return would fall to whichever route was being tried
        return
    while routes:
        route, *routes = routes
        with closing(frames_by(route)) as frames:
            for frame in frames:
                routes = []
                if not (route.in_hardware and isinstance(frame, Frame)):
                    yield frame
                    continue
                height, width, _ = frame.picture.shape
                earlier = needs
                needs = (demand(), needs[1] or (width, height))
                yield replace(frame, full_size=needs[1])
                if needs != earlier and route not in (fitting := camera.routes(*needs)):
                    routes = fitting
                    break


def _connection(
    route: Route, name: str, numbers: Iterator[int], wanted: Wanted, decoding: Decoding
) -> Generator[Frame | Skipped, None, None]:
    """After a stall, a backlog arrives faster than the camera films. It is old, so it is skipped."""
    usual_s = 1 / 30
    last = None
    backlog_until = 0.0
    with closing(route.grabs(decoding)) as grabs:
        for taken, grabbed in enumerate(grabs, 1):
            now = time.monotonic()
            number = next(numbers)
            gap_s = now - (last or now - usual_s)
            last = now
            if now < backlog_until and gap_s < usual_s / 2:
                continue
            stalled = gap_s > max(STALL_S, STALL_FRAMES * usual_s) and now >= backlog_until + 2 * gap_s
            if stalled:  # but not twice running, for then the camera is simply slow
                backlog_until = now + gap_s
                continue
            if gap_s > 0.8 * usual_s:
                backlog_until = min(backlog_until, now)
            usual_s += (gap_s - usual_s) * max(1 / (taken + 1), 0.05)
            if not isinstance(grabbed, Grabbed):
                yield grabbed
                continue
            fps = grabbed.rate or 1 / max(usual_s, 1e-3)
            if not wanted(now, fps):
                yield "unwanted"
            elif retrieved := grabbed.retrieve():
                yield Frame(retrieved[0], name, number, time.time(), now, fps=fps, full_size=retrieved[1])
            else:
                yield "damaged"

"""The main job: teach the car park's bays from its earlier days, and watch its later days as a live camera.

The real command reads an MJPEG server on loopback, with default flags, on the largest gear and the smallest.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import parking
from common import WORK, data, report, sized
from teach import DOCUMENTED, random_labels, starter

from gearshift.runtime import inspect
from gearshift.teaching import teach

from servers import Service  # isort: skip  # `teach` has put it on the path

LABELS = 60
FPS, HOLD = 10, 5  # each photo lasts HOLD frames


@contextmanager
def camera(photos: list[Path]) -> Iterator[tuple[str, threading.Event]]:
    """Its address, and word that it has shown every photo."""
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.wfile.write(
                b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=f\r\n\r\n"
            )
            with suppress(OSError):
                for jpeg in (photo.read_bytes() for photo in photos for _ in range(HOLD)):
                    head = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                    self.wfile.write(head + jpeg + b"\r\n")
                    time.sleep(1 / FPS)
            ended.set()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/video", ended


def main() -> None:
    bundle, photos = WORK / "live-car-park.bundle", parking.photos(later=True)[: sized(None, 6)]
    teach(starter(DOCUMENTED), random_labels(LABELS), bundle)
    gears = [gear for gear in inspect(bundle)["gears"] if gear["runs_here"]]
    for flags in ([], ["--gear", min(gears, key=lambda gear: gear["relative_time"])["name"]]):
        regions = "--regions", data("parking") / "bays.csv"
        with camera(photos) as (url, ended), Service(bundle, url, *regions, *flags) as service:
            while not ended.wait(1):
                assert service.process.poll() is None, service.log()
            service.stop()
            lines = service.lines()
        truths = (parking.table("truth.csv")[photos[line["frame"] // HOLD].name] for line in lines)
        known = [
            (line, label) for line, row in zip(lines, truths, strict=True) if (label := row[line["region"]])
        ]
        what = f"{lines[0]['gear']}, {len({line['frame'] // HOLD for line in lines})} of {len(photos)} photos"
        right = sum(line["label"] == label for line, label in known) / len(known)
        report(f"{what}: right, of {len(known):,} answers", f"{right:.1%}", "98%")
        report(f"{what}: called unknown", f"{sum(line['ood'] for line in lines) / len(lines):.1%}")
        report(f"{what}: answers from a lost view", f"{sum('view_change' in line for line in lines)}", "none")


if __name__ == "__main__":
    main()

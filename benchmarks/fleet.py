"""Ten services get a bad bundle and then a good one, with kills in between, under a real Prometheus."""

import json
import random
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import cv2
import parking
from common import CHECKOUT, WORK, report, sized, skip

from gearshift.runtime import inspect

sys.path.append(str(CHECKOUT / "tests"))
from servers import Service, free_port, mjpeg_camera, wait_for
from servers.prometheus import Prometheus

SERVICES = sized(10, 2)
PATIENCE_S = 180


class Member:
    def __init__(self, folder: Path, camera: str, stack: ExitStack) -> None:
        self.bundle = shutil.copytree(parking.small_bundle(), folder / "yard.bundle")
        self.port = free_port()
        self.cache = folder / "cache"
        self._flags = self.bundle, camera, "--fps=2", f"--http={self.port}", f"--cache={self.cache}"
        self._stack = stack
        self.start()

    def start(self) -> None:
        self.service = self._stack.enter_context(Service(*self._flags))

    def kill_and_start(self) -> None:
        self.service.process.kill()
        self.service.process.wait()
        self.start()

    def answers(self) -> bool:
        count = len(self.service.lines())
        wait_for(lambda: self.service.process.poll() is not None or self.service.lines()[count:], PATIENCE_S)
        return self.service.process.poll() is None


def spoil(bundle: Path, draw: random.Random) -> None:
    """In one of the ways that a copy goes wrong."""
    way = draw.choice(["cut off", "altered", "gone"])
    for file in bundle.glob("*.onnx"):
        size = file.stat().st_size
        file.unlink() if way == "gone" else file.write_bytes(bytes(size if way == "altered" else size // 2))


def main() -> None:
    if not shutil.which("prometheus"):
        skip("Install prometheus.")
    shutil.rmtree(folder := WORK / "fleet", ignore_errors=True)
    newer = shutil.copytree(parking.small_bundle(), folder / "newer.bundle")
    manifest = json.loads((newer / "manifest.json").read_text())
    (newer / "manifest.json").write_text(json.dumps(manifest | {"model": "the next one"}))
    cv2.imwrite(str(folder / "view.jpg"), cv2.imread(str(parking.photos(later=True)[0])))
    draw = random.Random(0)
    with ExitStack() as stack:
        camera = stack.enter_context(mjpeg_camera(folder / "view.jpg"))
        fleet = [Member(folder / str(number), camera.url, stack) for number in range(SERVICES)]
        prometheus = stack.enter_context(Prometheus(folder, [each.port for each in fleet]))

        def settle(step: str, bundle: Path, error: int) -> None:
            answering = sum(each.answers() for each in fleet)
            info = f'gearshift_model_info{{version="{inspect(bundle)["version"]}"}}'
            query = f"{info} and on (instance, model) (gearshift_model_error == {error})"
            wait_for(lambda: len(prometheus.query(query)) == answering, PATIENCE_S)
            figure = f"{answering}, {len(prometheus.query(query))} of {SERVICES}"
            report(f"{step}: answer; show that version and error {error}", figure, "all")

        def update(step: str, bundle: Path, error: int) -> None:
            for each in fleet:
                each.service.process.send_signal(signal.SIGHUP)
            settle(step, bundle, error)
            for each in fleet:
                each.kill_and_start()
            settle("Killed and started", bundle, error)

        settle("At first", parking.small_bundle(), 0)
        wait_for(lambda: all(any(each.cache.glob("last-good/*.json")) for each in fleet), PATIENCE_S)
        for each in fleet:
            spoil(each.bundle, draw)
        update("A bad bundle", parking.small_bundle(), 1)
        for each in fleet:
            shutil.copytree(newer, each.bundle, dirs_exist_ok=True)
        update("A good one", newer, 0)


if __name__ == "__main__":
    main()

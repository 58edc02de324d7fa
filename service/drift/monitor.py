"""Takes looks at each camera's answers, and has second opinions given within a share of processor time."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...core import Crashed, call_in_child, log, start_thread
from ...devices.vision import resize
from ...runtime.model import Model
from ...runtime.types import Crop, FrameResult, Result
from .second_opinion import answers_when_idle, other_gear, usual_doubt
from .watch import Watch

SHARE = 0.02  # of this process's own time
FIRST_COST_S = 4.0  # that a round of second opinions is taken to cost, until one has run
CROPS_A_LOOK = 2
FEWEST_CROPS, MOST_CROPS = 32, 128  # in a round
PATIENCE_S = 900


class _Question(NamedTuple):
    watch: Watch
    clock: float
    gear: str
    pixels: bytes
    answer: int  # of the gear that ran
    usual: float  # share of such answers that differ


@dataclass
class _Queue:
    """When it is full it keeps every second crop, so that it spans all the time since the last round."""

    questions: list[_Question] = field(default_factory=list)
    kept: float = 1  # the share of new ones

    def put(self, question: _Question) -> None:
        self.questions.append(question)
        if len(self.questions) > MOST_CROPS:
            del self.questions[::2]
            self.kept /= 2


class DriftMonitor:
    """The service's loop calls it."""

    def __init__(self, processor_s: Callable[[], float] = time.process_time) -> None:
        self.watches: dict[tuple[str, str], Watch] = {}  # by camera and version
        self._processor_s = processor_s
        self._models: Mapping[str | None, Model] = {}
        self._lasting_s = 0.0
        self._counts_unknown = True
        self._cache = Path()
        self._queues = defaultdict[str, _Queue](_Queue)  # by version
        self._round: tuple[list[_Question], Future[tuple[list[int], float]]] | None = None
        self._spent_s = SHARE * processor_s()
        self._cost_s = FIRST_COST_S

    def set_up(
        self, models: Mapping[str | None, Model], hours: float, counts_unknown: bool, cache: Path
    ) -> None:
        self._lasting_s = 3600 * hours
        self._models = models if hours else {}
        self._counts_unknown = counts_unknown
        self._cache = cache
        versions = {model.bundle.version for model in self._models.values()}
        self.watches = {key: watch for key, watch in self.watches.items() if watch.version in versions}
        for version in self._queues.keys() - versions:
            del self._queues[version]

    def restore(self, watches: Iterable[Watch]) -> None:
        self.watches = {(watch.camera, watch.version): watch for watch in watches} | self.watches

    @property
    def is_asking(self) -> bool:
        return bool(self._round)

    def reason(self, camera: str, model: str | None) -> str | None:
        watch = model in self._models and self.watches.get((camera, self._models[model].bundle.version))
        return watch.reason if watch else None

    def see(self, record: FrameResult) -> None:
        if not record.frame.is_in_doubt:
            for name in self._models.keys() & {crop.place.model for crop in record.crops}:
                self._look(name, record)

    def tick(self) -> None:
        """Starts a round of second opinions that can be afforded, or takes up one that has ended."""
        if self._round and self._round[1].done():
            self._take_up(*self._round)
            self._round = None
        elif not self._round and self._queues and SHARE * self._processor_s() - self._spent_s >= self._cost_s:
            version, queue = max(self._queues.items(), key=lambda each: len(each[1].questions))
            if len(queue.questions) >= FEWEST_CROPS:
                del self._queues[version]
                self._round = queue.questions, self._ask(version, queue.questions)

    def _look(self, name: str | None, record: FrameResult) -> None:
        bundle = self._models[name].bundle
        key = record.camera, bundle.version
        if key not in self.watches:
            self.watches = self.watches | {key: Watch(*key)}  # other threads read it
        watch = self.watches[key]
        if not watch.takes_a_look(record.frame, self._lasting_s):
            return
        pairs = zip(record.crops, record.results, strict=True)
        answered = [(crop, result) for crop, result in pairs if crop.place.model == name]
        if self._counts_unknown and (scorer := bundle.manifest.ood_scorer):
            watch.see_unknown([result for _, result in answered], scorer.false_alarms, self._lasting_s)
        for crop, result in random.sample(answered, min(CROPS_A_LOOK, len(answered))):
            if random.random() < self._queues[bundle.version].kept:
                self._queue(watch, crop, result)

    def _queue(self, watch: Watch, crop: Crop, result: Result) -> None:
        bundle = self._models[crop.place.model].bundle
        manifest = bundle.manifest
        running = next((gear for gear in manifest.gears if gear.name == result.gear), None)
        if running and usual_doubt(running) is not None and (other := other_gear(bundle, running)):
            framing = manifest.framing if crop.place.is_whole_frame else manifest.region_framing
            pixels = resize(crop.picture, other.size, framing).tobytes()
            usual = sum(usual_doubt(gear) or 0 for gear in (running, other))
            question = _Question(watch, watch.clock, other.name, pixels, result.raw_index, usual)
            self._queues[bundle.version].put(question)

    def _ask(self, version: str, questions: list[_Question]) -> Future[tuple[list[int], float]]:
        folder = next(each.bundle.folder for each in self._models.values() if each.bundle.version == version)
        arguments = str(folder), str(self._cache), [(each.gear, each.pixels) for each in questions], version
        done = Future[tuple[list[int], float]]()

        def ask() -> None:
            try:
                done.set_result(call_in_child(answers_when_idle, *arguments, patience_s=PATIENCE_S))
            except (Crashed, OSError) as error:
                done.set_exception(error)

        start_thread("second opinion", ask)
        return done

    def _take_up(self, questions: list[_Question], done: Future[tuple[list[int], float]]) -> None:
        if error := done.exception():
            log.info("No second opinion on %d crops, which needs ONNX Runtime: it %s.", len(questions), error)
            self._cost_s *= 2  # so it is tried ever more seldom
        else:
            answers, self._cost_s = done.result()
            for question, answer in zip(questions, answers, strict=False):
                excess = (answer != question.answer) - question.usual
                question.watch.disagreement.see(question.clock, excess, self._lasting_s)
        self._spent_s += self._cost_s

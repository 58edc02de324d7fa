"""Teaching a model's next version, and setting it beside the one in use. It runs in a process of its own."""

import sys
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np

from ...bundle.reading import Bundle
from ...core.cache import Cache
from ...core.errors import GearshiftError
from ...core.text import printable
from ...devices.backends import open_backend
from ...runtime.service.console_file import FORMAT
from ..command import give_lesson
from ..features import outputs_of, usual_gears
from ..report import Lesson
from .versions import Answer, Mistake, Record, Versions

MOST_MISTAKES = 200


class Order(msgspec.Struct):
    bundle: str  # in use
    origin: str
    examples: str
    versions: str
    number: int
    backend: str
    cache: str | None


def main() -> None:
    """Reads an order, and prints the share that is done. Its last word on stderr says why it failed."""
    try:
        teach_version(msgspec.json.decode(sys.stdin.buffer.read(), type=Order))
    except (GearshiftError, OSError) as error:
        sys.exit(str(error))


def teach_version(order: Order) -> None:
    versions, folder, cache = Versions(Path(order.versions)), Path(order.examples), Cache(order.cache)
    start, out, earlier = (
        Bundle(order.bundle),
        versions.bundle(order.number),
        versions.number_of(order.bundle),
    )
    lesson = give_lesson(start, folder, out, None, order.backend, cache, _say, link=True)
    examples, guesses, split = lesson.examples, lesson.guesses(), lesson.split
    before = _guesses_of(start, versions.answers(earlier), lesson, order.backend, cache) if earlier else None
    mistakes = [
        Mistake(printable(each.path.relative_to(folder).as_posix()), each.label, guess, old)
        for each, guess, old, tested in zip(
            examples, guesses, before or [None] * len(examples), split.is_tested, strict=True
        )
        if tested and (guess != each.label or old not in (None, each.label))
    ]
    figures = None
    if before:
        right = np.array(before) == [each.label for each in examples]
        figures = {**split.estimate(right), "classes": lesson.by_class(right)}
        figures["mistakes"] = int((~right & split.is_tested).sum())
    wrong = sum(each.guess != each.label for each in mistakes)
    record = Record(
        FORMAT,
        time.time(),
        order.origin,
        {**lesson.report(folder), "mistakes": wrong},
        sorted(mistakes, key=lambda each: each.guess == each.label)[:MOST_MISTAKES],
        earlier,
        figures,
        answers=[
            Answer(each.digest, each.label, guess) for each, guess in zip(examples, guesses, strict=True)
        ],
    )
    versions.save(order.number, record)


def _guesses_of(old: Bundle, answers: list[Answer], lesson: Lesson, backend: str, cache: Cache) -> list[str]:
    """Of an example that it learnt from, what it said while that was held back; by today's class names."""
    guesses = {each.digest: each.guess for each in answers}
    if fresh := [each for each in lesson.examples if each.digest not in guesses]:
        with closing(open_backend(backend, cache, old)) as device:
            pictures = (each.read() for each in fresh)
            probs = outputs_of(old, usual_gears(old, device, cache)[0], device, pictures).probs
        guesses |= {
            each.digest: old.manifest.labels[at] for each, at in zip(fresh, probs.argmax(1), strict=True)
        }
    now, went_to = {each.digest: each.label for each in lesson.examples}, defaultdict(Counter)
    for each in answers:
        if each.digest in now and each.label not in lesson.labels:
            went_to[each.label][now[each.digest]] += 1
    renamed = {label: counts.most_common(1)[0][0] for label, counts in went_to.items()}
    return [renamed.get(guesses[each.digest], guesses[each.digest]) for each in lesson.examples]


def _say(done: float) -> None:
    print(f"{done:.3f}", flush=True)

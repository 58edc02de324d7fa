"""Teaching a model's next version, and setting it beside the one in use. It runs in a process of its own."""

import sys
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np

from ..bundle import Bundle
from ..core import Cache, GearshiftError, printable
from ..devices.backends import open_backend
from ..service.console_file import FORMAT
from ..teaching.command import fit_bundle
from ..teaching.examples import example_digest
from ..teaching.features import outputs_of, usual_gears
from ..teaching.report import FitResult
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
    versions = Versions(Path(order.versions))
    folder = Path(order.examples)
    cache = Cache(order.cache)
    start = Bundle(order.bundle)
    out = versions.bundle(order.number)
    earlier = versions.number_of(order.bundle)
    fit = fit_bundle(start, folder, out, None, order.backend, cache, _say, link=True)
    examples = fit.examples
    guesses = fit.guesses()
    split = fit.split
    digests = [example_digest(each.path) for each in examples]
    before = _guesses_of(start, versions.answers(earlier), fit, digests, order) if earlier else None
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
        figures = {**split.estimate(right), "classes": fit.by_class(right)}
        figures["mistakes"] = int((~right & split.is_tested).sum())
    wrong = sum(each.guess != each.label for each in mistakes)
    record = Record(
        FORMAT,
        time.time(),
        order.origin,
        {**fit.report(folder), "mistakes": wrong},
        sorted(mistakes, key=lambda each: each.guess == each.label)[:MOST_MISTAKES],
        earlier,
        figures,
        answers=list(map(Answer, digests, (each.label for each in examples), guesses)),
    )
    versions.save(order.number, record)


def _guesses_of(
    old: Bundle, answers: list[Answer], fit: FitResult, digests: list[str], order: Order
) -> list[str]:
    """What the old version says of each example, by today's class names.

    For an example that it learnt from, that is what it said while the example was held back.
    """
    guesses = {each.digest: each.guess for each in answers}
    examples = dict(zip(digests, fit.examples, strict=True))
    if fresh := [digest for digest in examples if digest not in guesses]:
        cache = Cache(order.cache)
        with closing(open_backend(order.backend, cache, old)) as device:
            pictures = (fit.images.read(examples[digest].path) for digest in fresh)
            probs = outputs_of(old, usual_gears(old, device, cache)[0], device, pictures).probs
        guesses.update(zip(fresh, (old.manifest.labels[at] for at in probs.argmax(1)), strict=True))
    went_to = defaultdict(Counter)
    for each in answers:
        if each.digest in examples and each.label not in fit.labels:
            went_to[each.label][examples[each.digest].label] += 1
    renamed = {label: counts.most_common(1)[0][0] for label, counts in went_to.items()}
    return [renamed.get(guesses[digest], guesses[digest]) for digest in digests]


def _say(done: float) -> None:
    print(f"{done:.3f}", flush=True)

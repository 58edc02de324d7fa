"""Teaching a model's next version, and setting it beside the one in use. It runs in a process of its own."""

import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np

from ..bundle import Bundle
from ..core import Cache, printable
from ..devices.backends import open_backend
from ..runtime.model import usual_gears
from ..service.console_file import FORMAT
from ..teaching.command import fit_bundle
from ..teaching.examples import classes_in, example_digest
from ..teaching.features import outputs_of
from ..teaching.inspector import fit_inspector, is_inspection
from ..teaching.report import FitResult
from .versions import Answer, Mistake, Record, Versions

MOST_MISTAKES = 200


def teach_version(
    in_use: str,
    start: str,
    origin: str,
    examples_folder: str,
    versions_folder: str,
    number: int,
    backend: str,
    cache_folder: str | None,
) -> None:
    """Teaches the gears of `start` from the examples, and prints its progress."""
    folder = Path(examples_folder)
    versions = Versions(Path(versions_folder))
    cache = Cache(cache_folder)
    earlier = versions.number_of(in_use)
    out = versions.bundle(number)
    if is_inspection(classes_in(folder)):
        report = fit_inspector(Bundle(start), folder, out, progress=_print_progress, link=True)
        return versions.save(number, Record(FORMAT, time.time(), origin, {**report}, [], answers=[]))
    if Bundle(in_use).manifest.inspector:  # whose verdicts say nothing of these classes
        earlier = None
    fit = fit_bundle(Bundle(start), folder, out, None, backend, cache, _print_progress, link=True)
    examples = fit.examples
    guesses = fit.guesses()
    split = fit.split
    digests = [example_digest(each.path) for each in examples]
    before = (
        _guesses_of(Bundle(in_use), versions.answers(earlier), fit, digests, backend, cache)
        if earlier
        else None
    )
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
        origin,
        {**fit.report(folder), "mistakes": wrong},
        sorted(mistakes, key=lambda each: each.guess == each.label)[:MOST_MISTAKES],
        earlier,
        figures,
        answers=list(map(Answer, digests, (each.label for each in examples), guesses)),
    )
    versions.save(number, record)


def _guesses_of(
    old: Bundle, answers: list[Answer], fit: FitResult, digests: list[str], backend: str, cache: Cache
) -> list[str]:
    """What the old version says of each example, by today's class names.

    For an example that it learnt from, that is what it said while the example was held back.
    """
    guesses = {each.digest: each.guess for each in answers}
    examples = dict(zip(digests, fit.examples, strict=True))
    if fresh := [digest for digest in examples if digest not in guesses]:
        with closing(open_backend(backend, cache, old)) as device:
            pictures = (fit.images.read(examples[digest].path) for digest in fresh)
            probs = outputs_of(old, usual_gears(old, device, cache)[0], device, pictures).probs
        guesses.update(zip(fresh, (old.manifest.labels[at] for at in probs.argmax(1)), strict=True))
    went_to = defaultdict(Counter)
    for each in answers:
        if each.digest in examples and each.label not in fit.labels:
            went_to[each.label][examples[each.digest].label] += 1
    renamed = {label: counts.most_common(1)[0][0] for label, counts in went_to.items()}
    return [renamed.get(guesses[digest], guesses[digest]) for digest in digests]


def _print_progress(done: float) -> None:
    print(f"{done:.3f}", flush=True)

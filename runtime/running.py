"""`run`: classify sources and write the results."""

import sys
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

from ..devices.errors import GearshiftError
from .bundle import StrPath
from .classifier import Classifier
from .manifest import MANIFEST
from .result import Result


def run(bundle: StrPath, *sources: StrPath, jsonl: StrPath | None = None, **options: Any) -> None:
    """Print a line for each frame, or write JSON lines to `jsonl` (`-` is stdout).

    The other keywords are `Classifier`'s.
    """
    if jsonl not in (None, "-"):
        _check_destination(Path(jsonl))
    with ExitStack() as stack:
        classifier = stack.enter_context(Classifier(bundle, **options))
        results = stack.enter_context(closing(classifier.stream(*sources)))
        first = next(results)  # so that a mistyped source cannot empty the last run's file
        out = sys.stdout
        if jsonl not in (None, "-"):
            out = stack.enter_context(Path(jsonl).open("w", encoding="utf-8"))
        for result in chain([first], results):
            out.write((result.to_json() if jsonl else _readable(result)) + "\n")
            out.flush()


def _check_destination(path: Path) -> None:
    """`run --jsonl *.jpg` is an easy slip, and must not cost the first photo."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(1) != b"{" or path.name == MANIFEST:
                raise GearshiftError(
                    f"{path} holds no earlier results, so it was left alone. Name another --jsonl."
                )


def _readable(result: Result) -> str:
    corrected = f"  (was {result.raw_label})" if result.raw_index != result.index else ""
    answer = f"{result.label} {result.score:.0%}{corrected}"
    return (
        f"{result.source} #{result.frame}  {f'unknown (nearest: {answer})' if result.ood else answer}"
        f"  [{result.gear}, {result.latency_ms:.1f} ms]"
    )

"""Which of two backends runs a bundle faster here: measured once, in turns, and cached."""

import statistics
import time
import timeit
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ...bundle import Bundle
from ...core import Cache, digest_of
from .contract import Backend, Program, Step, runs_on
from .probes import check_probes

TURNS = 15
RUNS_A_TURN = 4
LONGEST_S = 3


def speed_up(bundle: Bundle, pinned: str | None, usual: Backend, rival: Backend, cache: Cache) -> float:
    """How many times faster the rival runs the `pinned` gear, or else the largest of each precision."""
    by_size = [bundle.gear(pinned)] if pinned else sorted(bundle.manifest.gears, key=lambda gear: gear.macs)
    gears = {gear.precision: gear.name for gear in by_size if runs_on(bundle, gear, usual)}.values()
    digests = (bundle.digest(gear, usual.form) for gear in gears)
    file = f"{digest_of(usual.fingerprint, rival.fingerprint, *digests)}.latency"
    with suppress(ValueError):
        return float(cache.read(file) or b"")
    programs = ([_program(bundle, gear, backend) for backend in (usual, rival)] for gear in gears)
    measured = statistics.geometric_mean([_ratio(pair) for pair in programs] or [1])
    with suppress(OSError):  # a cache that is read-only or full
        cache.write(file, str(measured).encode())
    return measured


def _program(bundle: Bundle, gear: str, backend: Backend) -> Program:
    check = partial(check_probes, bundle, gear, backend)
    engine = backend.load(bundle.graph_file(gear, backend.form), 1, check)
    buffers = {name: backend.allocate(spec) for name, spec in {**engine.inputs, **engine.outputs}.items()}
    return backend.bind([Step(engine, buffers, 1)], [], [])


def _ratio(pair: Sequence[Program]) -> float:
    def fastest(program: Program) -> float:
        return min(timeit.repeat(program, number=1, repeat=RUNS_A_TURN))

    ratios = []
    ends = time.monotonic() + LONGEST_S
    while len(ratios) < TURNS and time.monotonic() < ends:
        ratios.append(fastest(pair[0]) / fastest(pair[1]))
    return statistics.median(ratios)

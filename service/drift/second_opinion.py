"""Another gear's answers for a few crops, from a process that runs only while a core is idle.

So it holds up no frame, builds no engine on a GPU, and gives its memory back.
"""

import os
import time
from contextlib import closing, suppress

import msgspec

from ...bundle import Bundle, Gear
from ...core import Cache
from ...devices.backends import open_backend
from ...devices.vision import Picture, from_bytes
from ...runtime.inference.adapters import Adapter
from ...runtime.model import chain_for


def other_gear(bundle: Bundle, running: Gear) -> Gear | None:
    """The largest that is no copy of the running one, since its doubts follow true mistakes best."""
    gears = [
        gear
        for gear in bundle.manifest.usable_gears
        if gear.stem != running.stem and gear.precision != "fp16" and usual_doubt(gear) is not None
    ]
    return max(gears, key=lambda gear: (gear.macs, gear.precision == "int8"), default=None)


def usual_doubt(gear: Gear) -> float | None:
    """How often it left the largest gear, or the truth, when it was made. Two differ by at most their sum."""
    if gear.disagreement is not None:
        return gear.disagreement
    measured = gear.agreement if gear.accuracy is None else gear.accuracy
    return None if measured is None else 1 - measured


def answers_when_idle(
    folder: str, cache: str, crops: list[tuple[str, str]], version: str
) -> tuple[list[int], float]:
    """In the child. Each crop is a gear's name and pixels of its size. Also gives its processor time."""
    with suppress(AttributeError, OSError):  # not Linux
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    bundle = Bundle(folder)
    answers = []
    with closing(open_backend("cpu", Cache(cache))) as backend:
        chain = chain_for(bundle, backend, Adapter())
        for name, pixels in crops if bundle.version == version else ():
            [gear] = chain.load([bundle.gear(name)])
            picture: Picture = from_bytes(msgspec.convert(pixels, bytes), gear.size)
            [answer] = chain.run(gear, Adapter(), [picture], [None], uncropped=True).answers
            answers.append(int(answer.raw[0][0]))
    return answers, time.process_time()

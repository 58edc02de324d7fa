"""What a page needs to draw a history: its cameras, and one camera's time in even steps."""

from collections import Counter, defaultdict
from typing import TypedDict

from ...core import GearshiftError
from ...runtime.types import NONE
from ..local_time import local
from .query import Query
from .reader import History
from .schema import PlaceRow, in_ms

STEPS = 288  # five minutes each, in a day


class Timeline(TypedDict):
    start: float
    end: float
    regions: dict[str, list[str | None]]  # the label that held longest in each step; None for no answer
    counts: dict[str, list[float | None]]  # by label: how many regions had it, on average while answered
    totals: list[dict[str, object]]  # of each zone's stays and each line's crossings, in all that time


def cameras_of(history: History) -> list[dict[str, object]]:
    """Each with its regions and the day of its last answer. Those that are still watched come first."""
    last: dict[str, int] = {}
    regions = defaultdict[str, set[str]](set)
    for span in history.answered([*history.places]):
        _, camera, region, *_ = history.places[span.place]
        last[camera] = max(last.get(camera, 0), span.start, span.end - 1)
        regions[camera].update([region] if region else ())
    watched = {place.camera for place in history.places.values() if place.is_watched}
    return [
        {
            "name": name,
            "regions": sorted(regions[name]),
            "last_day": local(last[name] / 1000, history.zone).date(),
        }
        for name in sorted(last, key=lambda name: (name not in watched, name))
    ]


def timeline_of(history: History, query: Query) -> Timeline:
    if None in (query.start, query.end):
        raise GearshiftError("A timeline needs `from` and `to`.")
    start, end = query.times(history)
    edges = [in_ms(start + (end - start) * step / STEPS) for step in range(STEPS + 1)]
    places = query.places(history)
    longest = defaultdict[int, list[str | None]](lambda: [None] * STEPS)
    steps: list[Counter[str] | None] = []
    totals = Counter[int]()
    for step, sums in enumerate(history.sums(edges, places)):
        answered = {place: total.ms for (place, label), total in sums.items() if label is None and total.ms}
        idle = dict(answered)
        most = dict.fromkeys(answered, 0)
        shares = Counter[str]()
        crossed = set()
        for (place, label), (events, ms) in sums.items():
            if label is not None and place in answered:
                totals[place] += events
                if query.region or not history.places[place].kind:  # a track in a zone is the camera's too
                    shares[label] += ms / answered[place]  # pyright: ignore
                idle[place] -= ms
                if history.places[place].direction and events:
                    crossed.add(place)
                if ms > most[place] or place in crossed:
                    most[place] = ms
                    longest[place][step] = label
        for place in answered.keys() - crossed:
            if idle[place] > most[place]:
                longest[place][step] = NONE
        steps.append(shares if answered else None)
    labels = sorted({label for shares in steps for label in shares or ()})
    return Timeline(
        start=start,
        end=end,
        regions={_name_of(history.places[place]): longest[place] for place in places if place in longest},
        totals=[
            {"name": _name_of(history.places[place]), "count": totals[place]}
            for place in places
            if history.places[place].kind
            and place in longest
            and (totals[place] or history.places[place].is_watched)
        ],
        counts={
            label: [None if each is None else round(each[label], 2) for each in steps] for label in labels
        },
    )


def _name_of(place: PlaceRow) -> str:
    return " ".join(filter(None, (place.region, place.direction)))

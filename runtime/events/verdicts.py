"""An inspector's one event for each part."""

from collections.abc import Iterator

from ...core import digest_of
from ..types import UNJUDGED, Verdict
from .event import Event, EventSettings, Snapshot


def news_of(verdict: Verdict, settings: EventSettings, now: float) -> Iterator[Event | Snapshot]:
    """A late reject is still a reject, but a late pass is none. `now` is Unix time."""
    camera, place, frame, picture, result, is_late, trigger = verdict
    model, version = settings.identity(place.model) or ("", "")
    is_judged = result and (result.ood or not is_late)
    seen = camera, place.key, version, frame and (frame.number, frame.unix_time, frame.captured)
    event = Event(
        event="verdict",
        id=digest_of(ascii((seen, trigger and (trigger.asked, trigger.part))))[:16],
        source=camera,
        region=place.region,
        track=place.track,
        label=result.label if result and is_judged else UNJUDGED,
        score=result.score if result and is_judged else 0.0,
        frame=frame.number if frame else 0,
        time=frame.time if frame else now,
        unix_time=round(frame.unix_time, 3) if frame and frame.epoch else None,
        box=frame.in_full_size(place.box) if frame and place.box else None,
        trigger=trigger and trigger.part,
        ood_score=result.ood_score if result else None,
        spot=result.spot if result else None,
        model=model,
        version=version,
    )
    yield event
    if picture is not None:
        heat = frame.heat_maps.get(place.key) if frame and result and result.ood else None
        yield Snapshot(event, now, picture.copy(), heat)

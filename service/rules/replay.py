"""How often a rule would have fired, by the history."""

from collections import Counter, defaultdict
from itertools import pairwise

from ...runtime.events.machine import AWAY_S
from ..history.reader import History
from ..history.schema import Span, in_ms
from .rule import Rule, Subject
from .timer import ROUNDING_S, RuleTimer, steps_between


def would_fire(rule: Rule, history: History, start: float, end: float) -> int:
    """The number of its alerts. The time before the camera's first answer is no outage."""
    places = {each.id: each for each in history.places.values() if each.camera == rule.camera}
    changes = defaultdict[float, list[tuple[Span, int]]](list)
    for span in history.spans(in_ms(start), in_ms(end), [*places]):
        place = places[span.place]
        last = span.end / 1000
        if span.label is not None:
            is_elsewhere = not rule.looks_at(place.named("zone"), place.named("line"), place.direction)
            if is_elsewhere or (
                rule.window_s and not (span.is_first and place.region in (rule.parts or [place.region]))
            ):
                continue
            last = span.start / 1000 + rule.window_s if rule.window_s else last
            span = span._replace(label=rule.label_for(span.label))
        changes[max(span.start / 1000, start)].append((span, 1))
        changes[min(last, end)].append((span, -1))

    timer = RuleTimer(rule)
    labels = defaultdict[Subject, Counter[str]](Counter)
    answering = 0
    fired = 0
    for moment, following in pairwise(sorted({*changes, end})):
        for span, step in changes[moment]:
            subject = span.serial if rule.parts is None or rule.window_s else places[span.place].region
            if span.label is None:
                answering += step
            else:
                labels[subject][span.label] += step
                labels[subject] = +labels[subject]
        labels = defaultdict(Counter, {subject: own for subject, own in labels.items() if own})
        verdicts = rule.verdicts(labels if answering else None)
        ends = moment, max(moment, following - ROUNDING_S)
        for each in steps_between(moment, following) if timer.follows_the_clock else ends:
            fired += sum(starts for _, starts in timer.see(each, verdicts, AWAY_S))
    return fired

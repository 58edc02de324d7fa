"""The event machine alone, on made-up results and a clock that the test turns."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gearshift.bundle.reader import Bundle
from gearshift.core.box import Box
from gearshift.devices.sources import Frame
from gearshift.runtime import Result
from gearshift.runtime.events.event import Event, EventSettings, Snapshot
from gearshift.runtime.events.machine import AWAY_S, EventMachine
from gearshift.runtime.types import CameraStatus, Crop, FrameResult, Place, TrackEnd

PICTURE = np.zeros((4, 4, 3), np.uint8)
BOX = Box(1, 1, 2, 2)
LEFT, RIGHT = Place("left", box=BOX), Place("right", box=BOX)
TRACKS = Place(track=0, box=BOX), Place(track="b", box=BOX)


class Site:
    """`news` is all that the machine has said."""

    def __init__(self, bundle):
        self.now, self.frames, self.news = 0.0, 0, []
        self.machine = EventMachine(EventSettings({None: bundle}), lambda: self.now, lambda: 1e9 + self.now)

    def show(self, place, label, score=0.9, times=1, camera="a", **changes):
        for _ in range(times):
            self.wait(0.1)
            self.frames += 1
            frame = Frame(PICTURE, camera, self.frames, self.now, self.now, **changes)
            answer = {"label": label, "index": 0, "score": score, "raw_label": label, "raw_index": 0}
            answer |= {"top": [(label, score), ("other", 1 - score)], "gear": "g", "latency_ms": 1}
            where = {"region": place.region, "track": place.track, "box": None if place.region else place.box}
            result = Result(source=camera, frame=frame.number, time=frame.time, **answer, **where)
            self.see(FrameResult(camera, frame, [Crop(frame, place, PICTURE, None)], [result], []))

    def see(self, record):
        self.news += self.machine.see(record)

    def wait(self, seconds):
        self.now += seconds
        self.news += self.machine.tick()

    def events(self):
        return [each for each in self.news if isinstance(each, Event)]

    def brief(self):
        return [(each.event, each.label) for each in self.events()]


@pytest.fixture(scope="module")
def opened(bundle):
    return Bundle(bundle)


@pytest.fixture
def site(opened):
    return Site(opened)


def test_an_event_says_which_it_is_where_it_was_and_who_saw_it(site, opened):
    site.show(LEFT, "red", times=10, full_size=(8, 8))
    site.see(CameraStatus("a", "ended"))
    start, end = site.events()
    assert start.id == end.id and end.duration_s == pytest.approx(0.9)
    for each in (start, end):
        assert (each.box, each.model, each.version) == ((2, 2, 4, 4), "colours", opened.version)


def test_a_short_outage_ends_nothing_and_a_long_one_ends_at_the_last_sight(site):
    site.show(LEFT, "red", times=10)
    site.see(CameraStatus("a", "offline", "unplugged"))
    site.wait(AWAY_S - 1)
    site.see(CameraStatus("a", "online"))
    site.show(LEFT, "red", times=50)
    assert site.brief() == [("start", "red")]
    last_seen = site.now
    for reason in ("unplugged", "still unplugged"):
        site.see(CameraStatus("a", "offline", reason))
        site.wait(AWAY_S / 2 + 0.1)
    assert site.brief() == [("start", "red"), ("end", "red")] and site.events()[1].time == last_seen


def test_a_label_that_changed_during_an_outage_ends_before_it(site):
    site.show(LEFT, "red", times=10)
    site.see(CameraStatus("a", "offline", "unplugged"))
    site.wait(5)
    site.see(CameraStatus("a", "online"))
    site.show(LEFT, "blue", times=10)
    assert site.brief() == [("start", "red"), ("end", "red"), ("start", "blue")]
    assert site.events()[1].time == pytest.approx(1) and site.events()[2].time > 6


def test_an_outage_is_no_evidence_for_a_new_label_and_ends_no_track(site):
    site.machine.settings = replace(site.machine.settings, debounce_s=10)
    site.show(TRACKS[0], "green")
    site.show(LEFT, "red", times=110)
    site.see(CameraStatus("a", "offline", "unplugged"))
    site.wait(12)
    site.see(CameraStatus("a", "online"))
    site.show(LEFT, "blue", times=90)
    assert site.brief() == [("start", "green"), ("start", "red")]
    site.see(CameraStatus("a", "offline", "unplugged"))
    site.wait(100)
    assert [each.label for each in site.machine.open_events("a")] == ["green"]


def test_a_tracks_better_picture_goes_out_at_once(site):
    for score in (0.82, 0.99):
        site.show(TRACKS[0], "red", score)
    assert sum(isinstance(each, Snapshot) for each in site.news) == 2


def test_a_lost_view_ends_events_at_once_and_a_doubtful_frame_starts_none(site):
    site.show(LEFT, "red", times=10)
    site.show(LEFT, "blue", times=10, is_in_doubt=True)
    assert site.brief() == [("start", "red")]
    site.show(LEFT, "red", is_in_doubt=True, view_change="covered")
    assert site.brief() == [("start", "red"), ("end", "red")]


def test_track_zero_is_a_track(site):
    site.show(TRACKS[0], "red")
    site.show(TRACKS[1], "blue")
    site.see(TrackEnd("a", 0))
    found = [(each.event, each.track, each.box) for each in site.events()]
    assert found == [("start", 0, BOX), ("start", "b", BOX), ("end", 0, BOX)]


def test_a_doubtful_track_waits_for_a_better_picture(site):
    site.show(TRACKS[0], "red", 0.6)
    site.wait(5)
    assert not site.news
    site.wait(2)
    assert site.brief() == [("start", "red")] and isinstance(site.news[-1], Snapshot)


CAMERAS, PLACES = st.sampled_from("ab"), st.sampled_from([LEFT, RIGHT, *TRACKS])
LABELS, SCORES = st.sampled_from(["red", "green", "background"]), st.sampled_from([0.3, 0.6, 0.95])
STEPS = st.one_of(
    *[st.tuples(st.just("show"), PLACES, LABELS, SCORES, st.integers(1, 9), CAMERAS)] * 3,
    st.tuples(st.just("status"), CAMERAS, st.sampled_from(["online", "offline", "ended"])),
    st.tuples(st.just("wait"), st.sampled_from([1, 7, 30])),
    st.tuples(st.just("remove"), CAMERAS, PLACES),
    st.tuples(st.just("reload"), st.sampled_from([0, 0.5, 2]), st.sampled_from([(), ("red",)])),
    st.tuples(st.just("cover"), CAMERAS),
)


@settings(max_examples=300)
@given(st.lists(STEPS, min_size=5, max_size=40))
def test_every_start_has_one_end_whatever_happens(opened, steps):
    site = Site(opened)
    machine = site.machine
    for kind, *values in steps:
        if kind == "show":
            site.show(*values)
        elif kind == "status":
            site.see(CameraStatus(*values))
        elif kind == "wait":
            site.wait(*values)
        elif kind == "remove":
            site.news += machine.end_place(values[0], values[1].key)
        elif kind == "reload":
            machine.settings = replace(machine.settings, debounce_s=values[0], ignored=frozenset(values[1]))
        else:
            site.show(LEFT, "red", camera=values[0], view_change="covered", is_in_doubt=True)
        told = Counter(each.id for each in site.events())
        going = [each for camera in "ab" for each in machine.open_events(camera)]
        assert {each.id for each in going} == {key for key, count in told.items() if count == 1}
        assert len({(each.source, each.region, each.track) for each in going}) == len(going)
    for camera in "ab":
        site.see(CameraStatus(camera, "ended"))
    pictured = {each.start.id for each in site.news if isinstance(each, Snapshot)}
    for key in {each.id for each in site.events()}:
        start, end = (each for each in site.events() if each.id == key)
        assert (start.event, end.event) == ("start", "end") and key in pictured
        assert (start.source, start.region, start.track, start.label) == (
            end.source,
            end.region,
            end.track,
            end.label,
        )
        assert end.score >= start.score and end.duration_s == pytest.approx(end.time - start.time, abs=1e-3)

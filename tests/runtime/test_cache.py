"""The cache's cap."""

import os

import pytest
from helpers import picture

from gearshift.core.cache import Cache
from gearshift.runtime import Classifier, GearshiftError


def engine(number):
    return f"{number:032x}.engine"


def test_the_least_recently_used_go_first_and_never_what_is_in_use(cache, monkeypatch):
    monkeypatch.setenv("GEARSHIFT_CACHE_MB", "0.0045")
    running = Cache()
    running.write(engine(0), bytes(1000))
    (cache / "notes.txt").write_bytes(bytes(9000))
    for number in (1, 2, 3):
        Cache().write(engine(number), bytes(1000))
    for number in range(4):
        os.utime(cache / engine(number), (number, number))
    assert Cache().read(engine(1))
    Cache().write(engine(4), bytes(1000))
    assert {path.name for path in cache.iterdir()} == {"notes.txt", *map(engine, (0, 1, 3, 4))}


def test_a_cap_below_what_a_run_needs_stops_nothing_and_leaks_nothing(bundle, monkeypatch):
    monkeypatch.setenv("GEARSHIFT_CACHE_MB", "0.000001")
    handles = []
    for _ in range(3):
        with Classifier(bundle, deadline_ms=500) as classifier:
            assert classifier(picture("red")).label == "red"
        del classifier
        handles.append(len(os.listdir("/proc/self/fd")))  # noqa: PTH208
    assert handles[2] <= handles[0]


def test_a_cap_that_is_no_number_is_refused(bundle, monkeypatch):
    monkeypatch.setenv("GEARSHIFT_CACHE_MB", "4 GB")
    with pytest.raises(GearshiftError, match="a number of megabytes"):
        Classifier(bundle)

"""The governor and the limiter on a made-up clock."""

import random
from itertools import pairwise

import pytest

from gearshift.devices.telemetry import Reading
from gearshift.runtime.governor.budget import Budget
from gearshift.runtime.governor.governor import Governor
from gearshift.runtime.governor.limits import Limiter
from gearshift.runtime.governor.slowdown import Work

GEARS, TIMES_MS = ["small", "medium", "large"], [3, 6, 10]


class Drive:
    def __init__(self, deadline_ms=16, seed=0, noise=0.1):
        self.now, self.random, self.noise, self.deadline_ms = 0.0, random.Random(seed), noise, deadline_ms
        self.governor = Governor(Work(TIMES_MS), deadline_ms, lambda: self.now)

    def run(self, seconds, slow_down=1, host_ms=0):
        """Each frame's gear, and how many were late. `slow_down` may differ by gear."""
        gears, late = [], 0
        for _ in range(round(30 * seconds)):
            rung, gear = self.governor.rung, GEARS[self.governor.rung]
            factor = slow_down[gear] if isinstance(slow_down, dict) else slow_down
            factor *= self.random.lognormvariate(0, self.noise)
            self.now += 1 / 30
            reason = self.governor.observe(factor, host_ms)
            assert bool(reason) == (self.governor.rung != rung)
            gears.append(gear)
            late += host_ms + factor * TIMES_MS[rung] > self.deadline_ms
        return gears, late


def changes(gears):
    return sum(before != after for before, after in pairwise(gears))


def test_one_stray_frame_changes_nothing():
    drive = Drive()
    for warm_up_s in (0, 0.2, 5):
        drive.run(warm_up_s)
        drive.run(1 / 30, slow_down=100)
        assert set(drive.run(3)[0]) == {"large"}


@pytest.mark.parametrize(("slow_down", "gear"), [(2, "medium"), (4, "small")])
def test_it_shifts_straight_down_in_three_frames_and_back_in_two_seconds(slow_down, gear):
    drive = Drive(noise=0.05)
    for _ in range(5):
        drive.run(4)
        gears, late = drive.run(6, slow_down)
        assert (gears, late) == (["large"] * 3 + [gear] * 177, 3)
        assert drive.run(2)[0][-1] == "large"


@pytest.mark.parametrize("slow_down", [1, 1.2, 1.3, 1.4, 2, 2.1, 2.25, 2.4, 4])  # most at a gear's very edge
def test_steady_conditions_never_oscillate(slow_down):
    drive = Drive()
    drive.run(5, slow_down)
    gears, late = drive.run(120, slow_down)
    assert changes(gears) <= 12 and late <= 0.02 * len(gears)


def test_the_hosts_resize_counts_but_does_not_scale_with_the_gear():
    drive = Drive(noise=0.02)
    assert drive.run(5, host_ms=8)[0][-1] == "medium"
    drive.run(3, slow_down=4, host_ms=4)
    assert drive.run(2, host_ms=4)[0][-1] == "large"


def test_a_load_that_spares_small_gears_does_not_lure_it_up_again_and_again():
    drive = Drive()
    gears, late = drive.run(120, {"small": 1, "medium": 1.1, "large": 2.5})
    assert changes(gears) <= 12 and late < 30


def test_a_clock_that_idles_down_does_not_keep_it_low():
    drive = Drive(noise=0.05)
    drive.run(3, slow_down=4)
    gears, _ = drive.run(60, {"small": 4, "medium": 2, "large": 1.2})  # every gear takes 12 ms
    assert gears[-800:] == ["large"] * 800


def test_a_lowered_clock_cap_shifts_before_a_frame_is_late():
    drive = Drive(noise=0.05)
    drive.run(3)
    assert drive.governor.expect(2, "the cap fell") == "the cap fell"
    assert drive.run(5, slow_down=2) == (["medium"] * 150, 0)


def test_caution_leaves_more_time_to_spare():
    drive = Drive(deadline_ms=12, noise=0.01)
    drive.governor.restrain(2, 1.3, "")
    assert drive.run(60)[0][100:] == ["medium"] * 1700


def simulate_limit(budget, seconds, ambient_c):
    """A board that draws 4 W, plus 1 W for each ms of work a frame; its heat lags 30 s behind."""
    now, celsius, history = 0.0, 50.0, []
    limiter = Limiter(budget, TIMES_MS, lambda: now)
    while now < seconds:
        now += 0.5
        watts = 4 + TIMES_MS[max(limiter.level, 0)] * limiter.rate
        celsius += (ambient_c(now) + 3 * watts - celsius) / 60
        limiter.sense(Reading({"cpu": celsius}, rails_w={"VDD_IN": watts}), max(limiter.level, 0))
        history.append((limiter.level, celsius, watts))
    return zip(*history, strict=True)


@pytest.mark.parametrize(("limit", "level"), [(15, 2), (12, 1), (8, 0), (5.6, -2)])
def test_a_power_limit_lowers_the_gear_then_the_frame_rate(limit, level):
    levels, _, watts = simulate_limit(Budget(max_watts=limit), 600, lambda _: 30)
    assert max(set(levels), key=levels.count) == level
    assert sum(each > limit for each in watts[20:]) < 0.01 * len(watts) and changes(levels) < 15


def test_a_heat_limit_holds_through_a_hot_spell_and_then_lets_go():
    levels, celsius, _ = simulate_limit(Budget(max_temp=75), 1500, lambda now: 57 if 100 < now < 700 else 25)
    assert max(celsius) < 82 and sum(each > 76 for each in celsius) < 0.05 * len(celsius)
    assert min(levels) < 0 and levels[-1] == 2 and changes(levels) < 30


def test_a_new_deadline_starts_from_the_load_already_seen():
    drive = Drive(noise=0.02)
    drive.run(3, slow_down=2)
    governor = Governor(Work(TIMES_MS), 15, lambda: drive.now)
    governor.learn_from(drive.governor)
    assert GEARS[governor.rung] == "medium"


def crops(count):
    return Work([count * ms for ms in TIMES_MS], count)


def test_a_change_of_load_is_followed_before_a_frame_runs():
    drive = Drive(deadline_ms=160, noise=0.02)
    drive.run(3)
    for count, gear in ((40, "small"), (20, "medium"), (1, "large")):
        assert f"to {count}" in drive.governor.plan(crops(count))
        assert GEARS[drive.governor.rung] == gear


def test_a_slow_spell_that_ends_by_degrees_is_followed_all_the_way():
    drive = Drive(noise=0.05)
    drive.run(6, slow_down=4)
    while drive.run(1 / 30, slow_down=1.7)[0] == ["small"]:
        pass
    assert drive.run(1.2, slow_down=1.3)[0][-1] == "large"


@pytest.mark.parametrize(("interval_ms", "gear"), [(0, "large"), (12, "medium")])
def test_the_wait_behind_a_slow_frame_counts_against_a_deadline(interval_ms, gear):
    governor = Governor(Work(TIMES_MS, interval_ms=interval_ms), 16, lambda: 0)
    for _ in range(6):
        governor.observe(1.4, 0)
    assert GEARS[governor.rung] == gear


def test_a_long_round_is_saved_while_it_runs():
    governor = Governor(crops(100), 1600, lambda: 0)
    reasons = [governor.observe(4, 0, share=0.02) for _ in range(3)]
    assert GEARS[governor.rung] == "small" and reasons[:2] == [None, None]

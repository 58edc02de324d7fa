"""The history and rules: their truth on the car park, kills, size and cost. About ten minutes.

Name parts to run only those: car-park, kills, million, cost.
"""

import json
import random
import shutil
import sqlite3
import subprocess
import sys
import time
import timeit
from collections import Counter, defaultdict
from contextlib import closing
from datetime import datetime
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

import numpy as np
import parking
from common import CHECKOUT, data, report, run_parts, sized
from depth import taught
from teach import fresh

from gearshift.runtime import history
from gearshift.service.history.schema import EventRow, PlaceRow, Span, in_ms, place_id
from gearshift.service.history.writer import Writer

sys.path.append(str(CHECKOUT / "tests"))
from servers import GEARSHIFT, Service, mjpeg_camera, wait_for
from servers.console import DESKTOP, Console, browser

BAYS = data("parking") / "bays.csv"
RULES = {  # the label, the least and the most bays that have it, and the minutes
    "long_stay": ("occupied", None, 120),
    "nearly_full": ("occupied", (36, 40), 10),
    "deserted": ("occupied", (0, 2), 0),
}
LONGEST_INTERVAL_S = 900  # three of the car park's


def printed(*arguments: object) -> list[dict]:
    lines = subprocess.check_output([GEARSHIFT, *map(str, arguments)], stderr=subprocess.DEVNULL).splitlines()
    return [json.loads(line) for line in lines]


def car_park() -> None:
    folder = fresh("history")
    photos = parking.photos(later=True)[: sized(None, 9)]
    text = f"bundle = '{taught()}'\nregions = '{BAYS}'\n"
    for name, (label, counts, minutes) in RULES.items():
        text += f"[rules.{name}]\nlabel = '{label}'\nfor = '{minutes}m'\n"
        text += "at_least = {}\nat_most = {}\n".format(*counts) if counts else ""
    (config := folder / "site.toml").write_text(text)
    results = printed("run", "--config", config, *photos, "--history", folder / "h.db", "--jsonl", "-")
    truth = {each["time"]: parking.table("truth.csv")[Path(each["source"]).name] for each in results}

    seconds = defaultdict(Counter)
    for total in history(folder / "h.db", by="day"):
        seconds[total["period"]][total["label"]] += total["seconds"]
    errors = []
    for day, spent in seconds.items():
        true = Counter(
            label
            for at, bays in truth.items()
            if str(datetime.fromtimestamp(at).date()) == day
            for label in bays.values()
        )
        if true:
            shares = [each["occupied"] / (each["occupied"] + each["empty"]) for each in (spent, true)]
            errors.append(100 * abs(shares[0] - shares[1]))
    figure = f"{fmean(errors):.1f}; {max(errors):.1f}"
    report(f"Occupied share of {len(errors)} days, points from the truth: mean; worst", figure, "2")

    events = history(folder / "h.db")
    stays = [each for each in events if each["label"] == "occupied" and not each["rule"]]
    misses = [
        abs(
            sum(each["start"] <= at < each["end"] and bool(bays[each["region"]]) for each in stays)
            - [*bays.values()].count("occupied")
        )
        for at, bays in truth.items()
    ]
    report(
        f"Frames whose count is within 2 bays, of {len(misses)}",
        f"{fmean(m <= 2 for m in misses):.1%}",
        "90%",
    )
    ours = {(each["rule"], each["region"], each["start"], each["end"]) for each in events if each["rule"]}
    plain = {*plain_alerts(results)}
    report(
        "Alerts: ours; a plain reference's; in both",
        f"{len(ours)}; {len(plain)}; {len(ours & plain)}",
        "the same",
    )


def plain_alerts(results: list[dict]) -> list[tuple]:
    frames = defaultdict(dict)
    for each in results:
        frames[each["time"]][each["region"]] = None if each.get("ood") else each["label"]
    found = []
    for name, (label, counts, minutes) in RULES.items():
        for bay in [None] if counts else parking.bays():
            held_s, last_true, before, started = 0, None, None, None
            for at, labels in frames.items():
                holds = _holds(labels, label, counts) if counts else labels[bay] and labels[bay] == label
                if holds:
                    is_near = last_true is not None and at - last_true <= LONGEST_INTERVAL_S
                    held_s = (held_s + (at - last_true) * (last_true == before)) if is_near else 0
                    last_true = at
                    started = started or (held_s >= 60 * minutes and at)
                elif holds is not None:
                    found += [(name, bay, started, at)] if started else []
                    last_true = started = None
                before = at
            found += [(name, bay, started, before)] if started else []
    return found


def _holds(labels: dict, label: str, counts: tuple[int, int]) -> bool | None:
    """Whichever way the unknown bays are counted."""
    sure, unknown = map([*labels.values()].count, (label, None))
    outcomes = {counts[0] <= sure + more <= counts[1] for more in range(unknown + 1)}
    return outcomes.pop() if len(outcomes) == 1 else None


def kills() -> None:
    """The video's bays change every few frames, so events start and end all the time."""
    file, draw = fresh("history") / "h.db", random.Random(0)
    flags = "--realtime", "--regions", BAYS, "--fps", 10, "--events", "--debounce", 0, "--history", file
    told, lost_s, times = {}, [0.0], sized(100, 2)
    for _ in range(times):
        with Service(taught(), parking.video(600), *flags) as service:
            wait_for(service.printed)
            time.sleep(draw.uniform(0, 2))
            service.process.kill()
            killed = time.time()
            service.process.wait()
            starts = {line["id"]: line["unix_time"] for line in service.lines() if line["event"] == "start"}
        kept = {each["id"] for each in history(file)} if file.exists() and file.stat().st_size else set()
        lost_s += [killed - at for key, at in starts.items() if key not in kept]
        told |= starts
    events = history(file)
    with closing(sqlite3.connect(file)) as connection:
        [[verdict]] = connection.execute("PRAGMA integrity_check")
    ends, doubled = {}, 0
    for each in events:
        doubled += each["start"] < ends.get(each["region"], 0)
        ends[each["region"]] = each["end"] or each["start"]
    report(
        f"{times} kills, {len(told):,} events: the file; the oldest that was lost",
        f"{verdict}; {max(lost_s):.2f} s",
        "ok; 1 s",
    )
    report(
        "Events that overlap another; that are left open",
        f"{doubled}; {sum(e['end'] is None for e in events)}",
        "0; 0",
    )


def million() -> None:
    """Forty bays that change 68 times a day, for a year."""
    site, count = fresh("history"), sized(1_000_000, 4000)
    writer = Writer(site / "history.sqlite", 400, 1000, is_live=False)
    now = in_ms(time.time())
    first = now - 365 * 86_400_000
    draw = np.random.default_rng(0)
    for bay in parking.bays():
        place = place_id("yard", bay)
        writer.put(PlaceRow(place, "yard", bay, None, False, True))
        writer.put(Span(first, place, 0, now, writer.run, None, False))
        edges = [first, *np.sort(draw.integers(first, now, count // 40 - 1)).tolist(), now]
        for at, (start, end) in enumerate(pairwise(edges)):
            label, key = ("empty", "occupied")[at % 2], draw.bytes(8).hex()
            details = '{"box":[90,30,28,26]}'
            writer.put(
                EventRow(start, key, end, writer.run, place, label, 0.9, "bays", "0" * 12, None, details)
            )
            writer.put(Span(start, place, at + 1, end, writer.run, label, True))
    writer.finish()
    file = site / "history.sqlite"
    report(
        f"{count:,} events, without pictures",
        f"{file.stat().st_size / 1e6:.0f} MB",
    )

    for what, query, target in (
        ("A day's list", {"start": "200d", "end": "199d"}, "0.2 s"),
        ("A year's daily totals", {"by": "day"}, "2 s"),
    ):
        flags = [
            part
            for key, value in query.items()
            for part in ({"start": "--from", "end": "--to"}.get(key, f"--{key}"), value)
        ]
        call = median(timeit.repeat(lambda query=query: history(file, **query), number=1, repeat=3))
        command = partial(subprocess.check_output, [GEARSHIFT, "history", file, *flags, "--json"])
        whole = median(timeit.repeat(command, number=1, repeat=3))
        report(f"{what}: the call; the command, with Python's start", f"{call:.2f} s; {whole:.2f} s", target)

    shutil.copytree(taught(), site / "start.bundle")
    with Console(site) as console, browser(f"{console.url()}#token={console.token}", DESKTOP) as page:
        page.get_by_role("button", name="Add camera").wait_for()
        began = time.monotonic()
        page.get_by_role("link", name="History").click()
        page.locator(".past .tile").first.wait_for()
        report("The History page", f"{time.monotonic() - began:.2f} s", "1 s")


def cost() -> None:
    """In the video, five minutes of the car park pass in five frames."""
    video, folder = parking.video(sized(900, 10)), fresh("history")
    command = [GEARSHIFT, "run", taught(), video, "--regions", BAYS, "--events"]
    seconds = defaultdict(list)
    for turn in range(sized(3, 1)):
        for name, flags in (("off", []), ("on", ["--history", folder / f"{turn}.db"])):
            began = time.monotonic()
            subprocess.run([*command, *flags], check=True, capture_output=True)
            seconds[name].append(time.monotonic() - began)
    figure = f"{min(seconds['on']) / min(seconds['off']) - 1:+.1%}"
    report(
        f"40 bays, {len(history(folder / '0.db')):,} events: time with the history, against without",
        figure,
        "3%",
    )

    with (
        mjpeg_camera(parking.photos(later=True)[0]) as camera,
        Service(
            taught(), camera.url, "--regions", BAYS, "--fps", 2, "--events", "--history", folder / "live.db"
        ) as service,
    ):
        wait_for(service.lines)
        time.sleep(sized(20, 1))  # until its view is learnt
        counters = Path(f"/proc/{service.process.pid}/io")
        before = int(counters.read_text().split()[3])
        time.sleep(watched_s := sized(15, 1))
        written = int(counters.read_text().split()[3]) - before
    report("Written in a day by a quiet site", f"{written * 86400 / watched_s / 1e6:.0f} MB")


if __name__ == "__main__":
    run_parts(car_park, kills, *sized([million, cost], []))

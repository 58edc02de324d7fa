"""Streaming LAME's graph against its rivals, on ResNet-18's cached outputs."""

import statistics
from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np
import small_photos
from common import MIDDLE, in_turns, report, resnet18_bundle, sized
from outputs import SETS, VIDEOS, Outputs, of_held_photo, of_set, of_video

from gearshift.calibration.dataset import in_runs
from gearshift.calibration.temperature import calibration_error
from gearshift.devices.backends.ort import open_session
from gearshift.export import lame_graph
from gearshift.export.graphs.stream import stream_graph
from gearshift.runtime import Classifier

ORDERS = range(10, sized(15, 11))  # the constants were chosen on other orders
RUNS = (1, 4, 16)
HELD_PHOTOS = range(sized(4, 1))

Adapter = Callable[[Outputs], np.ndarray]


def raw(frames: Outputs) -> np.ndarray:
    return frames.probs.argmax(1)


@cache
def session_for(classes: int, width: int) -> object:
    return open_session(stream_graph(classes, width).SerializeToString(), small=True)


def zeros_for(inputs: list) -> dict[str, np.ndarray]:
    return {each.name: np.zeros([1, *each.shape[1:]], np.float32) for each in inputs}


def stream(frames: Outputs, gear_changes_every: int = 0) -> np.ndarray:
    return stream_scores(frames, gear_changes_every).argmax(1)


def stream_scores(frames: Outputs, gear_changes_every: int = 0) -> np.ndarray:
    """The frames are under two seconds apart, so nothing fades."""
    session = session_for(frames.probs.shape[1], frames.features.shape[1])
    state = zeros_for(session.get_inputs()[3:])
    answers = []
    for at, (probs, features) in enumerate(zip(frames.probs, frames.features, strict=True)):
        if gear_changes_every and at % gear_changes_every == 0:
            state = {name: value * (not name.startswith("feature_")) for name, value in state.items()}
        adapted, *after = session.run(
            None, {"probs": probs[None], "features": features[None], "seconds": [[1]], **state}
        )
        state = dict(zip(state, after, strict=True))
        answers.append(adapted[0])
    return np.array(answers)


def lame_in_batches(frames: Outputs) -> np.ndarray:
    session = open_session(lame_graph().SerializeToString(), small=True)
    feeds = (
        {"probs": frames.probs[at : at + 16], "features": frames.features[at : at + 16]}
        for at in range(0, len(frames.truth), 16)
    )
    return np.concatenate([session.run(None, feed)[0].argmax(1) for feed in feeds])


def moving_average(frames: Outputs) -> np.ndarray:
    mean, answers = frames.probs[0], []
    for probs in frames.probs:
        mean = 0.7 * probs + 0.3 * mean
        answers.append(mean.argmax())
    return np.array(answers)


def filter_alone(frames: Outputs) -> np.ndarray:
    """A Bayes filter as sticky as labels repeat beyond chance, which is judged from 64 frames back."""
    labels, classes = raw(frames), frames.probs.shape[1]
    belief, repeats, chance, answers = np.ones(classes) / classes, 0.0, 0.0, []
    for at, probs in enumerate(frames.probs):
        repeats += 0.02 * ((at >= 1 and labels[at] == labels[at - 1]) - repeats)
        chance += 0.02 * ((at >= 64 and labels[at] == labels[at - 64]) - chance)
        r = np.clip(1.6 * (repeats - chance) / (1 - chance), 0, 0.95)
        belief = (r * belief + (1 - r) / classes) * probs
        belief /= belief.sum()
        answers.append(belief.argmax())
    return np.array(answers)


def accuracy(adapter: Adapter, streams: list[Outputs]) -> float:
    return 100 * statistics.fmean(np.mean(adapter(frames) == frames.truth) for frames in streams)


def orders(outputs: Outputs, run: int) -> list[Outputs]:
    return [outputs.take(in_runs(outputs.truth.tolist(), run, seed)) for seed in ORDERS]


def compare_on_sets() -> None:
    print("Accuracy in runs of 1 / 4 / 16. Targets: shuffled, never below raw and +2 on average;")
    print("in runs, on average 2 above LAME and not below the filter or the moving average.")
    for adapter in (raw, moving_average, lame_in_batches, filter_alone, stream):
        table = [[accuracy(adapter, orders(of_set(name), run)) for run in RUNS] for name in SETS]
        for name, row in zip((*SETS, "mean"), (*table, np.mean(table, 0)), strict=True):
            report(f"{adapter.__name__}, {name}", " / ".join(f"{each:.1f}" for each in row))
    wide = orders(of_set("imagenet_val_wide"), 1)
    report(
        "714 classes that never recur: raw to stream",
        f"{accuracy(raw, wide):.1f} to {accuracy(stream, wide):.1f}",
    )


def on_fresh_sets() -> None:
    """With 288 of a class, each of LAME's batches is exactly one run of 16, which is its best case."""
    for name, side in product(small_photos.NAMES, small_photos.SIDES):
        photos = of_set(name, f"r{side}-fp32")
        each = len(photos.truth) // 10
        aligned = photos.take(np.flatnonzero(np.arange(10 * each) % each < each // 16 * 16))
        cases = [orders(photos, run) for run in RUNS] + [orders(aligned, 16)]
        error = calibration_error(photos.probs.max(1), raw(photos) == photos.truth)
        report(
            f"{name} at {side}: raw accuracy; calibration error",
            f"{accuracy(raw, [photos]):.1f}; {error:.1%}",
            "5%",
        )
        for adapter, target in ((lame_in_batches, ""), (stream, "above LAME")):
            figures = " / ".join(f"{accuracy(adapter, case):.1f}" for case in cases)
            report(f"  {adapter.__name__}, runs of 1 / 4 / 16 / 16 aligned", figures, target)
        scored = ((stream_scores(case[0]), case[0].truth) for case in cases)
        errors = (calibration_error(probs.max(1), probs.argmax(1) == truth) for probs, truth in scored)
        report("  stream's calibration error", " / ".join(f"{each:.1%}" for each in errors), "5%")


def rare_classes() -> None:
    usual, rare = of_set("imagenette_val"), of_set("imagenet_val_wide")
    both, hits = Outputs(*map(np.concatenate, zip(usual, rare, strict=True))), []
    for seed in ORDERS:
        random, count = np.random.default_rng(seed), len(usual.truth)
        order = random.permutation(
            [*range(count), *(count + random.permutation(len(rare.truth))[: count // 6])]
        )
        frames = both.take(order)
        hits.append([np.mean((adapter(frames) == frames.truth)[order >= count]) for adapter in (raw, stream)])
    before, after = 100 * np.mean(hits, 0)
    report(
        "Classes that show once, shuffled among imagenette: raw to stream",
        f"{before:.1f} to {after:.1f}",
        "no lower",
    )


def changing_gears() -> None:
    for run in RUNS:
        gains = np.zeros(2)
        for name in SETS:
            large, small = (orders(of_set(name, gear), run) for gear in ("r224-fp32", f"r{MIDDLE}-fp32"))
            odd = np.arange(len(large[0].truth))[:, None] // 10 % 2 == 1
            mixed = [
                Outputs(np.where(odd, b.probs, a.probs), np.where(odd, b.features, a.features), a.truth)
                for a, b in zip(large, small, strict=True)
            ]
            gains[0] += accuracy(lambda frames: stream(frames, 10), mixed) - accuracy(raw, mixed)
            gains[1] += accuracy(stream, large + small) - accuracy(raw, large + small)
        report(
            f"Gain kept when the gear changes every 10 frames, runs of {run}",
            f"{gains[0] / gains[1]:.0%}",
            "80%",
        )


def steadiness(clips: dict[str, Outputs]) -> None:
    right = np.zeros(2, int)
    for name, frames in clips.items():
        answers = [adapter(frames) for adapter in (raw, stream)]
        halves = [
            [int(np.count_nonzero(np.diff(half))) for half in np.array_split(each, 2)] for each in answers
        ]
        hits = [np.sum(each == frames.truth) for each in answers]
        report(
            f"{name}: label changes, early and late; right answers",
            f"{halves[0]} to {halves[1]}; {hits[0]} to {hits[1]}",
            "half",
        )
        right += hits
    report("Right answers in all, raw to stream", f"{right[0]} to {right[1]}", "no fewer")


def following(clips: dict[str, Outputs]) -> None:
    """The new object is one that the gear itself gets right."""
    photos, random = of_set("imagenette_val"), np.random.default_rng(0)
    waits: dict[str, list[int]] = {"a still scene or video": [], "200 photos of one class": []}
    for trial in range(sized(18, 2)):
        new = photos.take([random.choice(np.flatnonzero(raw(photos) == photos.truth))] * 12)
        other = random.choice(np.setdiff1d(photos.truth, new.truth))
        run = photos.take(random.choice(np.flatnonzero(photos.truth == other), 200))
        for kind, before in zip(waits, (list(clips.values())[trial % len(clips)], run), strict=True):
            answers = stream(Outputs(*map(np.concatenate, zip(before, new, strict=True))))[-12:]
            waits[kind].append(1 + int(np.append(answers == new.truth, True).argmax()))
    for kind, frames in waits.items():
        report(
            f"Frames to follow a new object after {kind}: median, worst",
            f"{statistics.median(frames):g}, {max(frames)}",
            "3",
        )


def cost() -> None:
    frames = of_set("imagenette_val")
    session = session_for(1000, 512)
    feed = zeros_for(session.get_inputs())
    feed |= {"probs": frames.probs[:1], "features": frames.features[:1]}
    picture = np.zeros((235, 235, 3), np.uint8)
    with Classifier(resnet18_bundle(), gear="r224-int8", adapt="off") as classifier:
        ms = in_turns({"stream": lambda: session.run(None, feed), "gear": lambda: classifier(picture)})
    report(
        f"Cost of the graph ({ms['stream']:.2f} ms) against r224-int8",
        f"{ms['stream'] / ms['gear']:.1%}",
        "5%",
    )


if __name__ == "__main__":
    clips = {name: of_video(name) for name in VIDEOS} | {
        f"held photo {rank}": of_held_photo(rank) for rank in HELD_PHOTOS
    }
    on_fresh_sets()
    compare_on_sets()
    rare_classes()
    changing_gears()
    steadiness(clips)
    following(clips)
    cost()

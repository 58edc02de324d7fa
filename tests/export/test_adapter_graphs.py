"""The stream and TACT graphs on made-up probabilities and features."""

from functools import cache

import numpy as np
import onnxruntime as ort
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from plain_stream import PlainStream

from gearshift.calibration.heads import Head
from gearshift.export import tact_graph
from gearshift.export.graphs.stream import stream_graph
from gearshift.export.graphs.tact import tact_adapter
from gearshift.training.tact_adapt import tact_answers

CLASSES, WIDTH = 50, 64


def session_of(model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model.SerializeToString(), options)


def run_with_state(session, feeds):
    state = {
        each.name: np.zeros([1 if isinstance(side, str) else side for side in each.shape], np.float32)
        for each in session.get_inputs()
        if each.name not in feeds[0]
    }
    for feed in feeds:
        adapted, *after = session.run(None, {name: np.float32(value) for name, value in feed.items()} | state)
        state = dict(zip(state, after, strict=True))
        assert all(np.isfinite(value).all() for value in after)
        yield adapted[0]


STREAM = session_of(stream_graph(CLASSES, WIDTH))


def stream(probs, features, seconds=1):
    rows = zip(probs, features, np.broadcast_to(seconds, len(probs)), strict=True)
    feeds = [{"probs": p[None], "features": f[None], "seconds": [[s]]} for p, f, s in rows]
    return np.array(list(run_with_state(STREAM, feeds)))


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def objects(truth, seed=0):
    """Different objects of these classes, about two thirds of which the network gets right."""
    random = np.random.default_rng(seed)
    probs = softmax(2 * (2.8 * np.eye(CLASSES)[truth] + random.normal(size=(len(truth), CLASSES))))
    return probs, 5 * np.eye(CLASSES, WIDTH)[truth] + random.normal(size=(len(truth), WIDTH))


def still_scene(logits, frames, seed=0):
    random = np.random.default_rng(seed)
    probs = softmax(np.pad(logits, (0, CLASSES - len(logits))) + random.normal(0, 0.4, (frames, CLASSES)))
    return probs, random.normal(size=WIDTH) + random.normal(0, 0.1, (frames, WIDTH))


@pytest.mark.parametrize(("run", "present", "gain"), [(1, CLASSES, 0), (1, 3, 0.1), (16, CLASSES, 0.15)])
def test_it_gains_from_runs_and_from_recurring_classes_and_does_no_harm(run, present, gain):
    truth = np.random.default_rng(1).integers(0, present, 640 // run).repeat(run)
    probs, features = objects(truth)
    assert np.mean(stream(probs, features).argmax(1) == truth) >= np.mean(probs.argmax(1) == truth) + gain


@settings(max_examples=8)
@given(st.sampled_from([1, 3, 16]), st.sampled_from([2, CLASSES]), st.integers(0, 999))
def test_the_graph_does_what_plain_numpy_does(run, present, seed):
    random = np.random.default_rng(seed)
    parts = objects(random.integers(0, present, 96 // run).repeat(run), seed), still_scene([3, 2], 12, seed)
    probs, features = map(np.concatenate, zip(*parts, parts[0], strict=True))
    seconds, plain = random.choice([0, 1, 5, 30], len(probs), p=[0.4, 0.5, 0.07, 0.03]), PlainStream(CLASSES)
    expected = np.array(list(map(plain, probs, features, seconds)))
    assert stream(probs, features, seconds) == pytest.approx(expected, abs=2e-3)


def test_what_it_carries_fades_with_time():
    probs, features = objects(np.arange(8).repeat(16))
    changes = [np.abs(stream(probs, features, seconds) - probs).mean() for seconds in (1, 10, 30, 120)]
    assert changes == sorted(changes, reverse=True) and changes[-1] < changes[0] / 100


def test_the_first_frame_is_unchanged():
    probs, features = objects([3])
    assert stream(probs, features) == pytest.approx(probs, abs=1e-5)


def test_a_doubtful_still_scene_stays_steady_to_the_end_then_yields_to_a_new_object():
    doubtful, new = still_scene([5.1, 5], 1000), still_scene([0, 0, 0, 4], 3, seed=1)
    probs, features = map(np.concatenate, zip(doubtful, new, strict=True))
    adapted = stream(probs, features)
    for part in (slice(0, 200), slice(800, 1000)):
        raw, steadied = (np.count_nonzero(np.diff(each[part].argmax(1))) for each in (probs, adapted))
        assert steadied < raw / 3
    assert adapted[999].max() < 0.8  # steadiness is not passed off as certainty
    assert adapted[-1].argmax() == 3


@pytest.mark.parametrize("bad", [np.nan, np.inf, 0])
def test_a_bad_frame_does_not_poison_the_stream(bad):
    truth = np.arange(8).repeat(16)
    probs, features = objects(truth)
    clean = stream(probs, features).argmax(1)
    probs[40], features[40] = bad, bad
    assert np.mean(stream(probs, features).argmax(1)[44:] == clean[44:]) > 0.95


@cache
def trimmer(m):
    return session_of(tact_graph(m))


def trim(views, m):
    return trimmer(m).run(None, {"features": np.float32(views)})[0]


def projector(views, m):
    _, spreads, directions = np.linalg.svd(views - views.mean(0), full_matrices=False)
    kept = directions[:m][spreads[:m] > 1e-9]
    return np.eye(views.shape[1]) - kept.T @ kept, spreads


@given(st.integers(1, 17), st.integers(0, 3), st.sampled_from([1e-3, 1, 1e3]), st.integers(0, 999))
def test_trimming_matches_an_svd(count, m, scale, seed):
    random = np.random.default_rng(seed)
    views = random.normal(size=64) + random.normal(0, 0.3, (count, 64))
    keep, spreads = projector(views, m)
    assume(not 0 < m < count - 1 or spreads[m] < 0.995 * spreads[m - 1])  # a tie has no one answer
    assert trim(views * scale, m) / scale == pytest.approx(keep @ views[0], abs=1e-4)


@pytest.mark.parametrize("value", [0, 0.1, 37.3])
def test_identical_views_trim_nothing(value):
    views = np.tile(np.float32(value) * np.arange(7, dtype=np.float32), (9, 1))
    assert (trim(views, 2) == views[0]).all()


def tact_frames(fading):
    """A head, and frames whose views are `fading` times as strong as the original."""
    random = np.random.default_rng(0)
    frames = random.normal(size=(20, 1, 16)) + random.normal(0, 0.7, (20, 4, 16))
    frames[:, 1:] *= fading
    return Head(random.normal(0, 0.3, (4, 16)), random.normal(0, 0.1, 4)), frames


def tact(head, frames):
    return list(
        run_with_state(session_of(tact_adapter(head, None)), [{"features": views} for views in frames])
    )


def test_features_are_trimmed_about_the_views_mean_and_prototypes_about_the_streams():
    head, frames = tact_frames(1.5)
    spans = [np.eye(16) - projector(views, 3)[0] for views in frames]
    for seen, adapted in enumerate(tact(head, frames), 1):
        trimmed, centre = frames[seen - 1].mean(0), frames[:seen].mean((0, 1))
        logits = head.weight @ (trimmed - np.mean(spans[:seen], 0) @ (trimmed - centre)) + head.bias
        assert adapted == pytest.approx(softmax(logits), abs=1e-3)


def test_views_that_only_weaken_the_answers_trim_nothing():
    head, frames = tact_frames(0.4)
    for views, adapted in list(zip(frames, tact(head, frames), strict=True))[5:]:
        assert adapted == pytest.approx(softmax(head.weight @ views[0] + head.bias), abs=1e-5)


@pytest.mark.parametrize(("fading", "shares"), [(1.5, (1, 1)), (0.78, (0.05, 0.95)), (0.4, (0, 0))])
def test_training_learns_the_answers_that_the_graph_gives(fading, shares):
    head, frames = tact_frames(fading)
    layer = torch.nn.Linear(16, 4).double()
    layer.load_state_dict({"weight": torch.tensor(head.weight), "bias": torch.tensor(head.bias)})
    logits, share = tact_answers(torch.tensor(frames), layer.requires_grad_(False))
    assert shares[0] <= share <= shares[1]
    assert tact(head, frames)[-1] == pytest.approx(softmax(logits[-1].numpy()), abs=1e-3)

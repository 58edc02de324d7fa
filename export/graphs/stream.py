"""Streaming LAME: each frame is answered at once, from the frames before it. Our own method.

Frames come in runs that show one class. With q a frame's probabilities, p the last answer, and r the chance
that the run goes on, which fades with the seconds between them:

    e  =  q (1 + the votes of the most alike frames)       LAME's pull between neighbours
    p  proportional to  (r K p + 1 - r) e                  a Bayes filter; s is the share of its first term

A near copy of an earlier frame is no new evidence, so it is averaged into the run instead:

    p  =  s mean(the run's q) + (1 - s) q

`tests/plain_stream.py` has the same in numpy.
"""

from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from ...bundle import ELAPSED, NEXT
from .builder import BATCH, FLOAT, Op, constant, finite, trace, unit_rows

FRESH_S = 2.0
FADES_IN_S = 10.0
WINDOW = 64
WINDOW_PER_CLASS = 8  # the window is copied with every frame, so a model of few classes keeps a shorter one
NEIGHBOURS = 3
VOTES = 4  # the likeliest classes that each frame of the window keeps
COPY_COSINES = (0.88, 0.96)  # from no copy to a full one
STILL_GOES_ON = 0.95  # r for a still scene
STILL_RATE = 0.1  # a copy's least weight in its run's mean
RATE, CLASS_RATE = 0.02, 0.01  # of the stream's running means

STICKINESS = 1.85
STICKIEST = 0.9
STICKY_FROM = 0.3
AGES = 32  # longer runs count as this long
AGE_MEMORY = 0.998
AGE_DOUBT = 2.5
LEAST_HAZARD = 0.01
LOOK_RATE = 0.3  # a frame's least weight in its run's features
LOOK_NOISE = 0.02  # the least standard deviation of the likeness
LOOK_WEIGHT = 1.1  # log odds for each standard deviation
LOOK_NEUTRAL, LOOK_LIMITS = -1.5, (-6.0, 1.5)  # in standard deviations of the likeness
MOST_CLASSES = 200  # K in the filter; with more, a run would outvote any frame

NEIGHBOUR_FROM = (1.5, 3.6)  # spreads above the window's mean likeness
NEIGHBOUR_VOTE = 2.0
NEIGHBOURS_TRUSTED = (0.25, 0.75)
FAMILIAR_VOTE = 20.0
FAMILIAR_TRUSTED = (0.1, 0.4)
FAMILIAR_AT = 0.02
FAMILIAR_UP_TO = 1 / 3
MANY_CLASSES = 50  # a model with fewer was made for this camera, and its rare classes matter
FAMILIAR_LOOK = (0.8, 0.95)  # the nearest frame's cosine, beside its running mean
TINY = 1e-6


class ClassState(NamedTuple):
    """What is known of the classes. All zeros at first."""

    class_answer: ir.Value  # p
    class_last: ir.Value  # the last q
    class_mean: ir.Value
    age_belief: ir.Value  # how old the run is
    age_reached: ir.Value  # how many runs reached each age
    age_ended: ir.Value  # and ended there
    frames: ir.Value
    run_length: ir.Value
    stillness: ir.Value  # how far the last frame was a copy of the one before
    repeats: ir.Value  # the running mean of q times: the last q,
    chance: ir.Value  # the mean q,
    sureness: ir.Value  # itself,
    agrees: ir.Value  # and its nearest neighbour's p


class FeatureState(NamedTuple):
    """What is known of the features, and is cleared when the gear changes."""

    window_run: ir.Value  # each frame's weight in the run
    weight: ir.Value  # of the next two
    likeness: ir.Value  # of a frame to its run, on average
    likeness_squared: ir.Value
    closest: ir.Value  # the running mean of the nearest frame's cosine


def window_length(classes: int) -> int:
    return min(WINDOW, WINDOW_PER_CLASS * classes)


def stream_graph(classes: int, width: int) -> onnx.ModelProto:
    """`probs` [B, K], `features` [B, D], `seconds` [B, 1] and states -> `adapted` [B, K] and the next states.

    Rows never affect each other. What is not a window travels packed, since each tensor costs a copy.
    """
    frames = window_length(classes)
    lengths = {"class": classes, "age": AGES, "window": frames}
    class_sizes = [lengths.get(name.split("_")[0], 1) for name in ClassState._fields]
    feature_sizes = [lengths.get(name.split("_")[0], 1) for name in FeatureState._fields]
    shapes = {
        "summary": [BATCH, sum(class_sizes)],
        "feature_summary": [BATCH, sum(feature_sizes)],
        "feature_window": [BATCH, frames, width],  # unit features, the newest first
        "feature_votes": [BATCH, frames, 2 * min(VOTES, classes)],  # their likeliest classes, then those p
    }

    def body(
        op: Op, probs: ir.Value, features: ir.Value, seconds: ir.Value, *state: ir.Value
    ) -> list[ir.Value]:
        old = ClassState(*op.Split(state[0], class_sizes, axis=1, _outputs=len(class_sizes)))
        feats = FeatureState(*op.Split(state[1], feature_sizes, axis=1, _outputs=len(feature_sizes)))
        q = _shares(op, op.Add(finite(op, probs), 1e-10))
        unit = unit_rows(op, finite(op, features))
        kept = op.Exp(op.Div(op.Relu(op.Sub(seconds, FRESH_S)), -FADES_IN_S))
        new, feats, *windows = _step(op, q, unit, kept, old, feats, *state[2:], classes=classes)
        return [new.class_answer, op.Concat(*new, axis=1), op.Concat(*feats, axis=1), *windows]

    inputs = {"probs": [BATCH, classes], "features": [BATCH, width], ELAPSED: [BATCH, 1]} | shapes
    outputs = {"adapted": [BATCH, classes]} | {NEXT + name: shape for name, shape in shapes.items()}
    return trace("stream", body, inputs, outputs)


def _step(
    op: Op,
    q: ir.Value,
    unit: ir.Value,
    kept: ir.Value,
    old: ClassState,
    feats: FeatureState,
    *windows: ir.Value,
    classes: int,
) -> tuple[ClassState, FeatureState, ir.Value, ir.Value]:
    window, votes = windows
    length = window_length(classes)
    is_share = constant(op, "is_share", np.repeat([0, 1], min(VOTES, classes)))
    votes = op.Mul(votes, op.Unsqueeze(_mix(op, 1.0, kept, is_share), [1]))  # old votes fade
    cosines = _times(op, unit, op.Transpose(window, perm=[0, 2, 1]))
    filled = op.Cast(op.Greater(op.Abs(cosines), 0.0), to=FLOAT)
    # Just after a gear change there are no features to compare, so a still scene is taken to go on.
    has_last, last_cosine = (op.Gather(row, [0], axis=1) for row in (filled, cosines))
    stillness = _mix(op, old.stillness, _ramp(op, last_cosine, *COPY_COSINES), has_last)
    closest = op.ReduceMax(cosines, [1])
    is_copy = op.Max(_ramp(op, closest, *COPY_COSINES), stillness)

    hazard, goes_on = _hazard(op, old)
    likeness = _dot(op, cosines, feats.window_run)
    goes_on = _with_odds(op, goes_on, _look_odds(op, likeness, feats))
    r = op.Mul(op.Max(goes_on, op.Mul(stillness, STILL_GOES_ON)), kept)
    pull, nearest = _neighbours(op, _standardised(op, cosines, filled), votes, old, classes)
    if classes >= MANY_CLASSES:
        pull = op.Add(pull, _familiar(op, op.Div(closest, op.Add(feats.closest, TINY)), old, classes))
    evidence = op.Mul(q, op.Add(op.Mul(pull, kept), 1.0))
    staying = op.Mul(op.Mul(old.class_answer, op.Mul(r, float(min(classes, MOST_CLASSES)))), evidence)
    either = op.Add(staying, op.Mul(evidence, op.Sub(1.0, r)))
    total = op.Max(_total(op, either), 1e-30)
    s = op.Div(_total(op, staying), total)
    run_length = op.Add(op.Mul(s, old.run_length), 1.0)

    def past_share(least_rate: float) -> ir.Value:
        return op.Mul(s, op.Sub(1.0, op.Max(op.Div(1.0, run_length), least_rate)))

    answer = _mix(op, op.Div(either, total), _mix(op, q, old.class_answer, past_share(STILL_RATE)), is_copy)

    ended = op.Mul(_shares(op, op.Mul(old.age_belief, hazard)), op.Sub(1.0, s))
    lasted = op.Mul(_shares(op, op.Mul(old.age_belief, op.Sub(1.0, hazard))), s)
    older = op.MatMul(lasted, constant(op, "older", np.eye(AGES)[np.minimum(np.arange(AGES) + 1, AGES - 1)]))
    frames = op.Add(old.frames, 1.0)
    # A still scene teaches nothing new about the stream, however long it lasts.
    rate = op.Mul(op.Max(op.Div(1.0, op.Add(frames, 3.0)), RATE), op.Sub(1.0, stillness))
    new = ClassState(
        class_answer=answer,
        class_last=q,
        class_mean=_mix(op, old.class_mean, q, op.Max(op.Div(1.0, frames), CLASS_RATE)),
        age_belief=op.Add(older, op.Pad(op.Sub(1.0, s), [0, 0, 0, AGES - 1])),
        age_reached=op.Add(op.Mul(old.age_reached, AGE_MEMORY), op.Add(ended, lasted)),
        age_ended=op.Add(op.Mul(old.age_ended, AGE_MEMORY), ended),
        frames=frames,
        run_length=run_length,
        stillness=stillness,
        repeats=_mix(op, old.repeats, _dot(op, q, old.class_last), rate),
        chance=_mix(op, old.chance, _dot(op, q, old.class_mean), rate),
        sureness=_mix(op, old.sureness, _dot(op, q, q), op.Max(rate, op.Div(1.0, frames))),
        agrees=_mix(op, old.agrees, _dot(op, q, nearest), rate),
    )

    # A frame's label says whether it belongs to the run. Judging by its features would be circular.
    belongs = op.Mul(_dot(op, q, old.class_answer), has_last)
    past = op.Mul(past_share(LOOK_RATE), has_last)
    earlier = op.Slice(op.Mul(feats.window_run, past), [0], [length - 1], [1])
    feats = FeatureState(
        window_run=op.Concat(op.Sub(1.0, past), earlier, axis=1),
        weight=_mix(op, feats.weight, belongs, RATE),
        likeness=_mix(op, feats.likeness, op.Mul(belongs, likeness), RATE),
        likeness_squared=_mix(op, feats.likeness_squared, op.Mul(belongs, op.Mul(likeness, likeness)), RATE),
        closest=_mix(op, feats.closest, closest, RATE),
    )
    shares, likeliest = op.TopK(answer, [min(VOTES, classes)], axis=1, _outputs=2)
    vote = op.Concat(op.Cast(likeliest, to=FLOAT), shares, axis=1)
    return new, feats, _pushed(op, unit, window, length), _pushed(op, vote, votes, length)


def _hazard(op: Op, old: ClassState) -> tuple[ir.Value, ir.Value]:
    """How likely a run of each age is to end now, and the chance that this one goes on.

    How often labels repeat beyond chance gives a first guess. The ages at which runs really ended refine it.
    """
    possible = op.Max(op.Sub(op.Mul(old.sureness, old.sureness), old.chance), 0.06)
    sticky = op.Clip(op.Mul(op.Div(op.Sub(old.repeats, old.chance), possible), STICKINESS), 0.0, STICKIEST)
    guessed = op.Mul(op.Sub(1.0, sticky), AGE_DOUBT)
    hazard = op.Max(op.Div(op.Add(old.age_ended, guessed), op.Add(old.age_reached, AGE_DOUBT)), LEAST_HAZARD)
    goes_on = op.Relu(op.Sub(1.0, _dot(op, old.age_belief, hazard)))
    return hazard, op.Mul(goes_on, _ramp(op, sticky, 0, STICKY_FROM))


def _look_odds(op: Op, likeness: ir.Value, feats: FeatureState) -> ir.Value:
    """A frame that is less like its run than is usual here has likely begun another."""
    mean = op.Div(feats.likeness, op.Add(feats.weight, TINY))
    squared = op.Div(feats.likeness_squared, op.Add(feats.weight, TINY))
    spread = op.Sqrt(op.Add(op.Relu(op.Sub(squared, op.Mul(mean, mean))), LOOK_NOISE**2))
    spreads = op.Mul(op.Div(op.Sub(likeness, mean), spread), _ramp(op, feats.weight, 0, 0.1))
    return op.Exp(op.Mul(op.Clip(op.Sub(spreads, LOOK_NEUTRAL), *LOOK_LIMITS), LOOK_WEIGHT))


def _neighbours(
    op: Op, alike: ir.Value, votes: ir.Value, old: ClassState, classes: int
) -> tuple[ir.Value, ir.Value]:
    """Their votes for each class, which count as far as they have agreed before; and the nearest one's p."""
    kept = min(VOTES, classes)
    closest, nearest = op.TopK(alike, [NEIGHBOURS], axis=1, _outputs=2)
    places = op.Expand(op.Unsqueeze(nearest, [2]), [1, 1, 2 * kept])
    likeliest, shares = op.Split(op.GatherElements(votes, places, axis=1), [kept, kept], axis=2, _outputs=2)
    every_class = constant(op, "every_class", np.arange(classes))
    one_hot = op.Cast(op.Equal(op.Reshape(likeliest, [-1, NEIGHBOURS * kept, 1]), every_class), to=FLOAT)
    weights = _ramp(op, closest, *NEIGHBOUR_FROM)
    voted = _times(op, op.Flatten(op.Mul(shares, op.Unsqueeze(weights, [2]))), one_hot)
    of_nearest = op.Mul(op.Flatten(shares), constant(op, "of_nearest", np.arange(NEIGHBOURS * kept) < kept))
    trust = op.Mul(_ramp(op, old.agrees, *NEIGHBOURS_TRUSTED), NEIGHBOUR_VOTE)
    return op.Mul(voted, trust), _times(op, of_nearest, one_hot)


def _familiar(op: Op, closeness: ir.Value, old: ClassState, classes: int) -> ir.Value:
    """Votes for the few classes that a stream keeps to. A frame that looks new may show a rare one."""
    familiar = _ramp(op, old.class_mean, 1 / classes, 1 / classes + FAMILIAR_AT)
    narrow = _ramp(op, _total(op, familiar), classes * FAMILIAR_UP_TO, 0)
    trust = op.Mul(_ramp(op, closeness, *FAMILIAR_LOOK), _ramp(op, old.agrees, *FAMILIAR_TRUSTED))
    return op.Mul(familiar, op.Mul(op.Mul(narrow, trust), FAMILIAR_VOTE))


def _with_odds(op: Op, chance: ir.Value, factor: ir.Value) -> ir.Value:
    raised = op.Mul(chance, factor)
    return op.Div(raised, op.Add(raised, op.Sub(1.0, chance)))


def _times(op: Op, rows: ir.Value, matrices: ir.Value) -> ir.Value:
    """Each row times its own matrix."""
    return op.Squeeze(op.MatMul(op.Unsqueeze(rows, [1]), matrices), [1])


def _standardised(op: Op, row: ir.Value, filled: ir.Value) -> ir.Value:
    count = op.Max(_total(op, filled), 1.0)
    centred = op.Mul(op.Sub(row, op.Div(_total(op, row), count)), filled)
    return op.Div(centred, op.Sqrt(op.Add(op.Div(_dot(op, centred, centred), count), 1e-6)))


def _pushed(op: Op, row: ir.Value, window: ir.Value, length: int) -> ir.Value:
    return op.Concat(op.Unsqueeze(row, [1]), op.Slice(window, [0], [length - 1], [1]), axis=1)


def _mix(op: Op, a: ir.Value | float, b: ir.Value, share_of_b: ir.Value | float) -> ir.Value:
    return op.Add(op.Mul(op.Sub(b, a), share_of_b), a)


def _ramp(op: Op, x: ir.Value, low: float, high: float) -> ir.Value:
    """From 0 at `low` to 1 at `high`."""
    return op.HardSigmoid(x, alpha=1 / (high - low), beta=-low / (high - low))


def _shares(op: Op, row: ir.Value) -> ir.Value:
    return op.Div(row, op.Max(_total(op, row), 1e-30))


def _dot(op: Op, a: ir.Value, b: ir.Value) -> ir.Value:
    return _total(op, op.Mul(a, b))


def _total(op: Op, row: ir.Value) -> ir.Value:
    return op.ReduceSum(row, [1])

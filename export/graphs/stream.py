"""Streaming LAME: each frame is answered at once, from the frames before it. Our own method.

While the scene changes, with q the frame's probabilities:

    p_t  proportional to  (r p_(t-1) + (1 - r) prior) q_t       a Bayes filter, as sticky (r) as the stream is
    z_t  =  softmax(log p_t + sum_j w_j p_j)                    one LAME update from the most alike frames

While it stands still, its frames are one observation repeated, so they are averaged, not multiplied:

    z_t  =  softmax(log mean(q) + z_(t-1))
"""

from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from ...bundle.manifest import NEXT
from .builder import BATCH, FLOAT, Op, constant, finite, trace, unit_rows

WINDOW, NEIGHBOURS = 64, 3
VOTES = 8  # the likeliest classes that each frame of the window keeps
RATE = 0.03  # of the stream's running statistics
STICKINESS, STICKIEST = 1.6, 0.95
COUNT_RATE = 0.005  # classes are remembered for about 200 frames
FAMILIAR_AT = 0.5  # of an average class's count; commoner classes are favoured no further
PRIOR_TRUST, PRIOR_UP_TO = 0.95, 1 / 3  # of the classes
RECURRING_FROM, RECURRING_FULLY = 0.3, 0.6  # the share of frames whose class is familiar
STILL_COSINE, STILL_OVERLAP = 0.85, 0.7  # with the last frame's features, and with the scene's probabilities
STILL_AFTER = 2  # frames
STILL_RATE = 0.1
TINY = 1e-12


class State(NamedTuple):
    """All zeros at first. What is named `feature_` is cleared when the gear changes."""

    class_belief: ir.Value  # p
    class_answer: ir.Value  # z
    class_last: ir.Value  # the last raw label, one-hot
    class_counts: ir.Value  # a fading histogram of raw labels
    class_scene: ir.Value  # mean(q) over the still scene
    frames: ir.Value
    still_frames: ir.Value
    repeats: ir.Value  # how often the raw label repeats the last one
    chance: ir.Value  # how often it would in a shuffled stream
    recurs: ir.Value  # how often it is a familiar one
    feature_window: ir.Value  # unit features, the newest first
    feature_votes: (
        ir.Value
    )  # their likeliest classes, then those classes' p; never z, which would feed on itself


def stream_graph(classes: int, width: int) -> onnx.ModelProto:
    """`probs` [B, K], `features` [B, D] and a state for each row -> `adapted` [B, K] and the next states.

    Rows never affect each other. What is not a window travels as one tensor, since each costs a copy.
    """
    sizes = [classes if name.startswith("class_") else 1 for name in State._fields[:-2]]
    shapes = {
        "summary": [BATCH, sum(sizes)],
        "feature_window": [BATCH, WINDOW, width],
        "feature_votes": [BATCH, WINDOW, 2 * min(VOTES, classes)],
    }

    def body(
        op: Op, probs: ir.Value, features: ir.Value, summary: ir.Value, *windows: ir.Value
    ) -> list[ir.Value]:
        old = State(*op.Split(summary, sizes, axis=1, _outputs=len(sizes)), *windows)
        q = _shares(op, op.Add(finite(op, probs), 1e-10))
        new = _step(op, q, unit_rows(op, finite(op, features)), old, classes)
        return [new.class_answer, op.Concat(*new[:-2], axis=1), *new[-2:]]

    inputs = {"probs": [BATCH, classes], "features": [BATCH, width]} | shapes
    outputs = {"adapted": [BATCH, classes]} | {NEXT + name: shape for name, shape in shapes.items()}
    return trace("stream", body, inputs, outputs)


def _step(op: Op, q: ir.Value, unit: ir.Value, old: State, classes: int) -> State:
    cosines = _times(op, unit, op.Transpose(old.feature_window, perm=[0, 2, 1]))
    filled = _flag(op, op.Greater(op.Abs(cosines), 0.0))
    alike = _standardised(op, cosines, filled)
    has_last, last_cosine, last_alike = (op.Gather(row, [0], axis=1) for row in (filled, cosines, alike))

    # Just after a gear change there are no features to compare, so a still scene is taken to go on.
    same_look = _mix(
        op,
        _flag(op, op.Greater(old.still_frames, 1.0)),
        _flag(op, op.Greater(last_cosine, STILL_COSINE)),
        has_last,
    )
    same_answer = _flag(op, op.Greater(_total(op, op.Sqrt(op.Mul(old.class_scene, q))), STILL_OVERLAP))
    held = op.Mul(old.still_frames, op.Mul(same_look, same_answer))
    still_frames = op.Add(held, 1.0)
    scene = _mix(op, old.class_scene, q, op.Max(op.Div(1.0, still_frames), STILL_RATE))
    stillness = _ramp(op, held, 0, STILL_AFTER)

    # Neighbours and the prior help only where classes come again.
    trust = _ramp(op, old.recurs, RECURRING_FROM, RECURRING_FULLY)
    counts = _shares(op, old.class_counts)
    familiar = op.Min(op.Div(counts, op.Max(op.Mul(_dot(op, counts, counts), FAMILIAR_AT), TINY)), 1.0)
    # Where the stream shows much of the model's classes anyway, favouring them only entrenches mistakes.
    narrowness = _ramp(op, _total(op, familiar), classes * PRIOR_UP_TO, 0)
    prior = _mix(op, 1 / classes, _shares(op, familiar), op.Mul(op.Mul(trust, narrowness), PRIOR_TRUST))
    belief = _shares(
        op, op.Mul(_mix(op, prior, old.class_belief, _stickiness(op, old, last_alike, has_last)), q)
    )
    closest, nearest = op.TopK(alike, [NEIGHBOURS], axis=1, _outputs=2)
    votes = _votes(op, old.feature_votes, nearest, op.Mul(_ramp(op, closest, 1, 2), trust), classes)

    moving = op.Add(op.Log(op.Add(belief, TINY)), votes)
    still = op.Add(op.Log(op.Add(scene, TINY)), old.class_answer)
    answer = op.Softmax(_mix(op, moving, still, stillness), axis=1)

    # A still scene teaches nothing new about the stream, however long it lasts.
    news, frames = op.Sub(1.0, stillness), op.Add(old.frames, 1.0)
    rate = op.Mul(news, op.Max(op.Div(1.0, op.Add(frames, 8.0)), RATE))
    label = _one_hot(op, q)
    belief = _mix(op, belief, answer, stillness)
    shares, likeliest = op.TopK(belief, [min(VOTES, classes)], axis=1, _outputs=2)
    return State(
        class_belief=belief,
        class_answer=answer,
        class_last=label,
        class_counts=_mix(op, old.class_counts, label, op.Mul(news, COUNT_RATE)),
        class_scene=scene,
        frames=frames,
        still_frames=still_frames,
        repeats=_mix(op, old.repeats, _dot(op, label, old.class_last), rate),
        chance=_mix(op, old.chance, _dot(op, label, counts), rate),
        recurs=_mix(op, old.recurs, _dot(op, label, familiar), rate),
        feature_window=_pushed(op, unit, old.feature_window),
        feature_votes=_pushed(op, op.Concat(op.Cast(likeliest, to=FLOAT), shares, axis=1), old.feature_votes),
    )


def _stickiness(op: Op, old: State, last_alike: ir.Value, has_last: ir.Value) -> ir.Value:
    """How often labels repeat beyond chance, its odds scaled by how alike the last frame looks."""
    beyond_chance = op.Div(op.Sub(old.repeats, old.chance), op.Max(op.Sub(1.0, old.chance), 1e-3))
    r = op.Clip(op.Mul(beyond_chance, STICKINESS), 0.0, STICKIEST)
    raised = op.Mul(r, op.Exp(op.Mul(op.Clip(op.Sub(last_alike, 1.0), -2.0, 1.0), has_last)))
    return op.Div(raised, op.Add(raised, op.Sub(1.0, r)))


def _votes(op: Op, window: ir.Value, nearest: ir.Value, weights: ir.Value, classes: int) -> ir.Value:
    """sum_j w_j p_j, over the `nearest` frames of the window."""
    kept = min(VOTES, classes)
    places = op.Expand(op.Unsqueeze(nearest, [2]), [1, 1, 2 * kept])
    likeliest, shares = op.Split(op.GatherElements(window, places, axis=1), [kept, kept], axis=2, _outputs=2)
    every_class = constant(op, "every_class", np.arange(classes))
    one_hot = _flag(op, op.Equal(op.Reshape(likeliest, [-1, NEIGHBOURS * kept, 1]), every_class))
    return _times(op, op.Flatten(op.Mul(shares, op.Unsqueeze(weights, [2]))), one_hot)


def _times(op: Op, rows: ir.Value, matrices: ir.Value) -> ir.Value:
    """Each row times its own matrix."""
    return op.Squeeze(op.MatMul(op.Unsqueeze(rows, [1]), matrices), [1])


def _standardised(op: Op, row: ir.Value, filled: ir.Value) -> ir.Value:
    count = op.Max(_total(op, filled), 1.0)
    centred = op.Mul(op.Sub(row, op.Div(_total(op, row), count)), filled)
    return op.Div(centred, op.Sqrt(op.Add(op.Div(_dot(op, centred, centred), count), 1e-6)))


def _pushed(op: Op, row: ir.Value, window: ir.Value) -> ir.Value:
    return op.Concat(op.Unsqueeze(row, [1]), op.Slice(window, [0], [WINDOW - 1], [1]), axis=1)


def _mix(op: Op, a: ir.Value | float, b: ir.Value, share_of_b: ir.Value) -> ir.Value:
    return op.Add(op.Mul(op.Sub(1.0, share_of_b), a), op.Mul(share_of_b, b))


def _ramp(op: Op, x: ir.Value, low: float, high: float) -> ir.Value:
    """From 0 at `low` to 1 at `high`."""
    return op.HardSigmoid(x, alpha=1 / (high - low), beta=-low / (high - low))


def _shares(op: Op, row: ir.Value) -> ir.Value:
    return op.Div(row, op.Max(_total(op, row), 1e-30))


def _one_hot(op: Op, row: ir.Value) -> ir.Value:
    return _shares(op, _flag(op, op.Equal(row, op.ReduceMax(row, [1]))))


def _dot(op: Op, a: ir.Value, b: ir.Value) -> ir.Value:
    return _total(op, op.Mul(a, b))


def _total(op: Op, row: ir.Value) -> ir.Value:
    return op.ReduceSum(row, [1])


def _flag(op: Op, condition: ir.Value) -> ir.Value:
    return op.Cast(condition, to=FLOAT)

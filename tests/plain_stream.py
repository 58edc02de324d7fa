"""Streaming LAME for one camera, in plain numpy. Its graph must give the same."""

import numpy as np

from gearshift.export.graphs import stream as given


def ramp(x, low, high):
    return np.clip((x - low) / (high - low), 0, 1)


def shares(row):
    return row / max(row.sum(), 1e-30)


class PlainStream:
    def __init__(self, classes):
        self.answer = self.last = self.mean = np.zeros(classes)
        self.age = self.reached = self.ended = np.zeros(given.AGES)
        self.frames = self.length = self.stillness = self.closest = 0
        self.repeats = self.chance = self.sureness = self.agrees = 0
        self.frames_kept = given.window_length(classes)
        self.window, self.votes, self.run = [], [], np.zeros(0)  # the newest first
        self.likeness = np.zeros(3)  # its weight, sum, and sum of squares

    def __call__(self, q, features, seconds):
        kept = np.exp(-max(seconds - given.FRESH_S, 0) / given.FADES_IN_S)
        self.votes = [kept * vote for vote in self.votes]
        unit = features / np.linalg.norm(features)
        cosines = np.array([unit @ earlier for earlier in self.window])
        copies = ramp(cosines, *given.COPY_COSINES) if self.window else [0]
        self.stillness, likeness = copies[0], cosines @ self.run

        hazard, r = self.goes_on(likeness)
        r = kept * max(r, given.STILL_GOES_ON * self.stillness)
        pull, nearest = self.pull(cosines)
        evidence = q * (1 + kept * pull)
        staying, leaving = r * min(len(q), given.MOST_CLASSES) * self.answer * evidence, (1 - r) * evidence
        s = staying.sum() / (staying + leaving).sum()
        self.length = s * self.length + 1
        past = s * (1 - max(1 / self.length, given.STILL_RATE))
        averaged = past * self.answer + (1 - past) * q
        answer = max(copies) * averaged + (1 - max(copies)) * shares(staying + leaving)

        self.learn_ages(hazard, s)
        self.learn_looks(q, likeness, s)
        self.learn_classes(q, nearest)
        self.answer = answer
        self.window = [unit, *self.window][: self.frames_kept]
        self.votes = [answer * (answer >= np.sort(answer)[-given.VOTES :][0]), *self.votes][
            : self.frames_kept
        ]
        return answer

    def goes_on(self, likeness):
        beyond_chance = (self.repeats - self.chance) / max(self.sureness**2 - self.chance, 0.06)
        sticky = np.clip(given.STICKINESS * beyond_chance, 0, given.STICKIEST)
        hazard = (self.ended + given.AGE_DOUBT * (1 - sticky)) / (self.reached + given.AGE_DOUBT)
        hazard = hazard.clip(min=given.LEAST_HAZARD)
        r = max(1 - self.age @ hazard, 0) * ramp(sticky, 0, given.STICKY_FROM)
        weight, (mean, squared) = self.likeness[0], self.likeness[1:] / (self.likeness[0] + given.TINY)
        spreads = (
            (likeness - mean)
            / np.sqrt(max(squared - mean**2, 0) + given.LOOK_NOISE**2)
            * ramp(weight, 0, 0.1)
        )
        odds = np.exp(given.LOOK_WEIGHT * np.clip(spreads - given.LOOK_NEUTRAL, *given.LOOK_LIMITS))
        return hazard, r * odds / (r * odds + 1 - r)

    def pull(self, cosines):
        if not self.window:
            return 0, self.answer
        alike = (cosines - cosines.mean()) / np.sqrt(cosines.var() + 1e-6)
        nearest = np.argsort(-alike, kind="stable")[: given.NEIGHBOURS]
        weights = ramp(alike[nearest], *given.NEIGHBOUR_FROM)
        voted = weights @ np.array(self.votes)[nearest] * ramp(self.agrees, *given.NEIGHBOURS_TRUSTED)
        familiar = ramp(self.mean - 1 / len(self.mean), 0, given.FAMILIAR_AT)
        narrow = ramp(familiar.sum(), given.FAMILIAR_UP_TO * len(familiar), 0)
        looks_familiar = ramp(cosines.max() / (self.closest + given.TINY), *given.FAMILIAR_LOOK)
        self.closest += given.RATE * (max(cosines.max(), 0) - self.closest)
        favoured = (
            (len(familiar) >= given.MANY_CLASSES)
            * familiar
            * narrow
            * looks_familiar
            * ramp(self.agrees, *given.FAMILIAR_TRUSTED)
        )
        return given.NEIGHBOUR_VOTE * voted + given.FAMILIAR_VOTE * favoured, self.votes[nearest[0]]

    def learn_ages(self, hazard, s):
        ended, lasted = (1 - s) * shares(self.age * hazard), s * shares(self.age * (1 - hazard))
        self.ended = given.AGE_MEMORY * self.ended + ended
        self.reached = given.AGE_MEMORY * self.reached + ended + lasted
        self.age = np.r_[1 - s, lasted[:-2], lasted[-2:].sum()]

    def learn_looks(self, q, likeness, s):
        self.likeness += given.RATE * (q @ self.answer * likeness ** np.arange(3) - self.likeness)
        past = s * (1 - max(1 / self.length, given.LOOK_RATE))
        self.run = np.r_[1 - past, past * self.run][: self.frames_kept]

    def learn_classes(self, q, nearest):
        self.frames += 1
        rate = max(1 / (self.frames + 3), given.RATE) * (1 - self.stillness)
        self.repeats += rate * (q @ self.last - self.repeats)
        self.chance += rate * (q @ self.mean - self.chance)
        self.agrees += rate * (q @ nearest - self.agrees)
        self.sureness += max(rate, 1 / self.frames) * (q @ q - self.sureness)
        self.mean, self.last = self.mean + max(1 / self.frames, given.CLASS_RATE) * (q - self.mean), q

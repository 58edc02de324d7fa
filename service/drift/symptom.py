"""A sign of drift that counts only once it has lasted round the clock, as no night or shower does."""

from statistics import fmean

import msgspec

LOOKS = 180  # at least
BLOCKS = 12
CALM_TO_RAISE = 1  # blocks, at most
CALM_TO_CLEAR = 3  # blocks, at least


class Symptom(msgspec.Struct):
    """Each look has a time, and the share of its crops that were in doubt, less the usual share."""

    rise: float  # of that share, from which a block is not calm
    looks: list[tuple[float, float]] = []
    is_raised: bool = False

    def see(self, clock: float, excess: float, lasting_s: float) -> None:
        looks = self.looks
        looks.append((clock, excess))
        while len(looks) > LOOKS and clock - looks[1][0] >= lasting_s:
            del looks[0]
        if len(looks) < LOOKS or clock - looks[0][0] < lasting_s:
            return
        blocks = (looks[len(looks) * at // BLOCKS : len(looks) * (at + 1) // BLOCKS] for at in range(BLOCKS))
        calm = sum(fmean(excess for _, excess in block) < self.rise for block in blocks)
        self.is_raised = calm < CALM_TO_CLEAR if self.is_raised else calm <= CALM_TO_RAISE

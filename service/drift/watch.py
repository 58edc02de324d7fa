"""One model at one camera: whether its unknown answers, or its gears' disagreements, have risen for good."""

from collections.abc import Sequence
from statistics import fmean

import msgspec

from ...devices.sources import Frame
from ...runtime.types import Result
from .symptom import BLOCKS, LOOKS, Symptom

MOST_LOOKS = 320  # while doubts must last: one in four and a half minutes of a day
UNKNOWN_RISE = 0.15
DISAGREEMENT_RISE = 0.08


class Watch(msgspec.Struct):
    camera: str
    version: str  # of the model's bundle
    moment: float | None = None  # the Unix time of the last look
    clock: float = 0  # seconds of scene, which never go back
    unknown: Symptom = msgspec.field(default_factory=lambda: Symptom(UNKNOWN_RISE))
    disagreement: Symptom = msgspec.field(default_factory=lambda: Symptom(DISAGREEMENT_RISE))

    @property
    def reason(self) -> str | None:
        """Why the model is worth a check, if it is."""
        if self.unknown.is_raised:
            return "Far more of what it sees is unknown to it than when it was taught."
        if self.disagreement.is_raised:
            return "Its gears disagree far more often than when it was taught."
        return None

    def takes_a_look(self, frame: Frame, lasting_s: float) -> bool:
        """Frames that follow each other closely show the same, and so count as one."""
        if frame.still and frame.taken is None:
            self.clock += lasting_s / (LOOKS - 2)
            return True
        passed_s = 0 if self.moment is None else frame.unix_time - self.moment
        if self.moment is not None and 0 <= passed_s < lasting_s / MOST_LOOKS:
            return False
        self.moment = frame.unix_time
        self.clock += min(max(passed_s, 0), lasting_s / BLOCKS)  # time without frames shows nothing
        return True

    def see_unknown(self, results: Sequence[Result], usual: float, lasting_s: float) -> None:
        self.unknown.see(self.clock, fmean(bool(each.ood) for each in results) - usual, lasting_s)

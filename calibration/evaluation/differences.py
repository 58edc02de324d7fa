"""Two models' answers side by side: how often they differ, and whether one is better by more than luck."""

import random
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from ...core import plain
from ...core.luck import UNLIKELY, chance_of_lead
from ...devices.vision import Picture, shrunk
from ...runtime.types import UNKNOWN

STRETCHES = 20  # of a camera's time
MOST_LOSS = 0.1  # of accuracy or to unknown answers, beyond which luck is no excuse
SHOWN = 60
SIDE = 320


class Said(NamedTuple):
    label: str
    is_unknown: bool

    @property
    def shown(self) -> str:
        return UNKNOWN if self.is_unknown else self.label


class Difference(NamedTuple):
    name: str
    picture: Picture
    old: Said
    new: Said
    truth: str | None


class Differences:
    """A camera's crops are no independent trials: a car stands for hours, and a shadow falls on many bays.

    So a difference that goes on in one place counts where it began, and each stretch of time is one trial.
    """

    def __init__(self, is_a_camera: bool) -> None:
        self.crops = self.differing = self.labelled = 0
        self.right = Counter[str]()  # by side
        self.unknown = Counter[str]()
        self.shown: list[Difference] = []  # a fair sample
        self._is_a_camera = is_a_camera
        self._frames = 0
        self._leads = Counter[int]()  # of the new model, by the frame in which they began
        self._runs: dict[Hashable, tuple[object, int]] = {}  # by place: what goes on there, and since when
        self._begun = 0
        self._draw = random.Random(0)

    def add(self, frame: int, place: Hashable, seen: Difference) -> None:
        """Frames count from 0. Of photos that are no camera's, copies give the first one's number."""
        _, _, old, new, truth = seen
        self.crops += 1
        self._frames = max(self._frames, frame + 1)
        self.unknown.update(old=old.is_unknown, new=new.is_unknown)
        what = old.label, new.label, truth
        earlier, began = self._runs.get(place, (None, 0))
        is_new = earlier != what or not self._is_a_camera
        began = frame if is_new else began
        self._runs[place] = what, began
        if plain(old.shown) != plain(new.shown):
            self.differing += 1
            if is_new or len(self.shown) < SHOWN // 10:
                self._offer(seen)
        if truth is not None:
            old_is_right, new_is_right = (plain(each.label) == plain(truth) for each in (old, new))
            self.labelled += 1
            self.right.update(old=old_is_right, new=new_is_right)
            self._leads[began] += new_is_right - old_is_right

    @property
    def chance(self) -> float:
        """That two equally good models would be this far apart."""
        trials = Counter[int]()
        for frame, lead in self._leads.items():
            trials[frame * STRETCHES // self._frames if self._is_a_camera else frame] += lead
        return chance_of_lead(trials.values())

    @property
    def better(self) -> str | None:
        return max(("old", "new"), key=self.right.__getitem__) if self.chance < UNLIKELY else None

    @property
    def is_far_behind(self) -> bool:
        """The new one, which a short recording cannot show to be more than luck."""
        return self.right["old"] - self.right["new"] > MOST_LOSS * self.labelled

    @property
    def knows_far_less(self) -> bool:
        return self.unknown["new"] - self.unknown["old"] > MOST_LOSS * self.crops

    def _offer(self, seen: Difference) -> None:
        self._begun += 1
        slot = len(self.shown) if len(self.shown) < SHOWN else self._draw.randrange(self._begun)
        if slot < SHOWN:
            self.shown[slot : slot + 1] = [seen._replace(picture=shrunk(seen.picture, SIDE).copy())]

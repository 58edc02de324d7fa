"""The state of an unfinished run, kept beside the network that it will become."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from ...core import GearshiftError, check_format, write_atomically
from .outside_teacher import NONE

FORMAT = 3
# How runs in earlier formats were made.
UNSTATED = {"taught_by": NONE, "fit": "crop", "flip": True, "holds_back": False}

State = dict[str, Any]


class Checkpoint:
    def __init__(self, net: Path, run: str) -> None:
        """`run` identifies the images and settings, so that no other run resumes from this one."""
        self.path = net.with_name(f"{net.name}.checkpoint")
        self._run = run

    def save(self, state: State) -> None:
        torch.save(state | {"format": FORMAT, "run": self._run}, data := io.BytesIO())
        write_atomically(self.path, data.getvalue())

    def load(self, **asked: object) -> State | None:
        """Of `taught_by`, `fit` and `flip`, one that is not asked for stays as the run had it."""
        if not self.path.exists():
            return None
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
            version, run = state["format"], state["run"]
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError, LookupError, TypeError) as error:
            raise GearshiftError(f"{self.path} is damaged. Delete it to train from the start.") from error
        check_format(self.path, "checkpoint", version, FORMAT)
        state = UNSTATED | state
        if run != self._run or any(value and value != state[key] for key, value in asked.items()):
            raise GearshiftError(
                f"{self.path} is from a run with other images or settings, or another number of processes. "
                "Repeat that command to resume it, or delete the file to start anew."
            )
        return state

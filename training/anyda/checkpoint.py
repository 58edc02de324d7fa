"""The state of an unfinished run, kept beside the network that it will become."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from ...core.errors import GearshiftError, check_format
from ...core.files import write_atomically
from .outside_teacher import NONE

FORMAT = 2


class Checkpoint:
    def __init__(self, net: Path, run: str) -> None:
        """`run` identifies the images and settings, so that no other run resumes from this one."""
        self.path, self._run = net.with_name(f"{net.name}.checkpoint"), run

    def save(self, state: dict[str, Any]) -> None:
        torch.save({"format": FORMAT, "run": self._run, **state}, data := io.BytesIO())
        write_atomically(self.path, data.getvalue())

    def load(self, teacher: str | None) -> dict[str, Any] | None:
        """Unless a `teacher` is named, the run goes on with the one that it had, or with none."""
        if not self.path.exists():
            return None
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
            version, run = state["format"], state["run"]
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError, LookupError, TypeError) as error:
            raise GearshiftError(f"{self.path} is damaged. Delete it to train from the start.") from error
        check_format(self.path, "checkpoint", version, FORMAT)
        if run != self._run or teacher not in (None, state.get("taught_by", NONE)):
            raise GearshiftError(
                f"{self.path} is from a run with other images or settings, or another number of processes. "
                "Repeat that command to resume it, or delete the file to start anew."
            )
        return state

"""Which of a caller's tracks were seen lately, so that the others' adapter state can go."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from .types import StateKey

FORGOTTEN_AFTER_S = 60


class RecentTracks:
    def __init__(self) -> None:
        # Each camera has its own clock. Both tables run from the longest unseen to the latest.
        self._seen: dict[str | None, dict[StateKey, float]] = defaultdict(dict)
        self._order: dict[StateKey, None] = {}

    def see(self, camera: str | None, keys: Sequence[StateKey], time: float) -> list[StateKey]:
        """Returns the camera's tracks that had not been seen for too long."""
        stale = []
        for key, last in self._seen.get(camera, {}).items():
            if abs(time - last) <= FORGOTTEN_AFTER_S:  # a video may start again
                break
            stale.append(key)
        self.drop([*stale, *keys])
        for key in keys:
            self._seen[camera][key] = time
            self._order[key] = None
        return stale

    def longest_unseen(self) -> Iterator[StateKey]:
        return iter(self._order)

    def drop(self, keys: Sequence[StateKey]) -> None:
        for key in keys:
            self._order.pop(key, None)
            self._seen[key.camera].pop(key, None)
        for camera in {key.camera for key in keys}:
            if not self._seen[camera]:
                del self._seen[camera]

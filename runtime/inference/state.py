"""An adapter's state for every region and track, as rows of one pool on the backend's device.

A batch's rows are copied to the adapter's inputs before it runs, and back from its outputs if they are to be
kept. So a program knows nothing of whose state it has, and the pool grows without touching any engine.
"""

import heapq
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from ...bundle import ABOUT_FEATURES, NEXT
from ...devices.backends import Backend, Block, Buffer, Engine, Spec

MAX_STATES = 4096
PAGE_ROWS = 16  # the pool grows by this many


def state_specs(adapter: Engine) -> dict[str, Spec]:
    return {name: spec for name, spec in adapter.inputs.items() if NEXT + name in adapter.outputs}


class StatePool:
    """A key that was never written reads as zeros, which is a fresh start. The key None is never written."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._rows: dict[Hashable, int] = {}
        self._gears: dict[Hashable, str] = {}  # the one that wrote each row
        self._times: dict[Hashable, float] = {}  # of the frame that it was written for
        self._free: list[int] = []
        self._pages: list[Block] = []
        self._columns: list[tuple[str, int, int]] = []  # each tensor's name, bytes a row, and place in a page

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._rows)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._rows

    def lay_out(self, adapter: Engine) -> None:
        sizes = {name: spec.bytes_for(1) for name, spec in state_specs(adapter).items()}
        if sizes and not self._columns:
            *offsets, self._page_size = accumulate((PAGE_ROWS * size for size in sizes.values()), initial=0)
            self._zeros = self._backend.allocate(Spec("uint8", (max(sizes.values()),)))
            self._columns = list(zip(sizes, sizes.values(), offsets, strict=True))

    def ages(self, keys: Sequence[Hashable], times: Sequence[float]) -> list[float]:
        """A clock that went back, as where a video starts again, has moved all the same."""
        return [abs(time - self._times.get(key, time)) for key, time in zip(keys, times, strict=True)]

    def read(self, keys: Sequence[Hashable], gear: str, buffers: Mapping[str, Buffer]) -> None:
        copy = self._backend.copy
        for at, page, row, count in self._runs(keys):
            for name, size, offset in self._columns:
                copy(buffers[name].address + at * size, page + offset + row * size, count * size)
        for at, key in enumerate(keys):
            if (written_by := self._gears.get(key)) != gear:
                for name, size, _ in self._columns:
                    if not written_by or name.startswith(ABOUT_FEATURES):
                        copy(buffers[name].address + at * size, self._zeros.address, size)

    def write(
        self, keys: Sequence[Hashable], times: Sequence[float], gear: str, buffers: Mapping[str, Buffer]
    ) -> None:
        for key, time in zip(keys, times, strict=True):
            if key is not None:
                if key not in self._rows:
                    self._rows[key] = self._free_row()
                self._gears[key] = gear
                self._times[key] = time
        copy = self._backend.copy
        for at, page, row, count in self._runs(keys):
            for name, size, offset in self._columns:
                copy(page + offset + row * size, buffers[NEXT + name].address + at * size, count * size)

    def forget(self, keys: Iterable[Hashable]) -> None:
        for key in list(keys):
            if key in self._rows:
                heapq.heappush(self._free, self._rows.pop(key))
                del self._gears[key], self._times[key]

    def _free_row(self) -> int:
        """The lowest, so that a camera's regions lie side by side."""
        if not self._free:
            self._pages.append(self._backend.reserve(self._page_size))
            self._free = list(range((len(self._pages) - 1) * PAGE_ROWS, len(self._pages) * PAGE_ROWS))
        return heapq.heappop(self._free)

    def _runs(self, keys: Sequence[Hashable]) -> list[list[int]]:
        """Neighbours in both batch and page move in one copy: their place, page address, row and count."""
        runs: list[list[int]] = []
        last = None
        for at, row in enumerate(map(self._rows.get, keys)):
            if row is not None and row % PAGE_ROWS and row - 1 == last:
                runs[-1][3] += 1
            elif row is not None:
                runs.append([at, self._pages[row // PAGE_ROWS].address, row % PAGE_ROWS, 1])
            last = row
        return runs

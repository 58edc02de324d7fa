"""An adapter's state for one camera, kept in the backend's buffers."""

from ...devices.backends import Backend, Buffer, Engine

NEXT = "next_"  # an adapter's input X is state if it has an output next_X
ABOUT_FEATURES = "feature_"  # such state means nothing to another gear


def state_names(adapter: Engine) -> list[str]:
    return [name for name in adapter.inputs if NEXT + name in adapter.outputs]


class Memory:
    """Two sets of buffers used in turn: a frame reads one and writes the other. Zeros are a fresh start."""

    def __init__(self, backend: Backend, adapter: Engine) -> None:
        names = state_names(adapter)
        self._sets = [{name: backend.allocate(adapter.inputs[name]) for name in names} for _ in range(2)]
        self._uploads = {
            (turn, prefix): (buffers, backend.bind([], buffers, []))
            for turn in (0, 1)
            for prefix in ("", ABOUT_FEATURES)
            if (buffers := [buffer for name, buffer in self._sets[turn].items() if name.startswith(prefix)])
        }
        for _, upload in self._uploads.values():  # a first run may allocate, which a gear change must not
            upload()
        self.turn = 0
        self._gear: str | None = None

    def buffers(self) -> dict[str, Buffer]:
        read, written = self._sets[self.turn], self._sets[1 - self.turn]
        return read | {NEXT + name: buffer for name, buffer in written.items()}

    def begin(self, gear: str) -> None:
        if self._gear not in (None, gear):
            self._clear(ABOUT_FEATURES)
        self._gear = gear

    def commit(self) -> None:
        """Keep the frame that just ran. Without this it is forgotten."""
        self.turn = 1 - self.turn

    def reset(self) -> None:
        self._clear("")
        self._gear = None

    def _clear(self, prefix: str) -> None:
        if (self.turn, prefix) in self._uploads:
            buffers, upload = self._uploads[self.turn, prefix]
            for buffer in buffers:
                buffer.host[:] = bytes(len(buffer.host))
            upload()

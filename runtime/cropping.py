"""One stream's frames into crops: turned, cut into regions, and left out where nothing moved."""

from collections import Counter, defaultdict
from dataclasses import replace

from ..core.box import Box
from ..devices.pixels import FreezeDetector, Motion, TamperDetector, cropped, turned
from ..devices.sources import Frame, Stream
from .chaining.adapters import Adapter
from .crop import Crop, Group, StateKey
from .messages import CameraFrame

BATCH_WAIT_S = 1.0  # a live batch goes unfilled after this long

Shape = tuple[int, ...]


class Cropper:
    def __init__(
        self, stream: Stream, adapter: Adapter, watcher: object, tampering: TamperDetector | None
    ) -> None:
        self.stream, self.adapter = stream, adapter
        view = stream.view
        self._parts = [
            (part, StateKey(watcher, stream.name, part), view.model_of(part)) for part in view.parts
        ]
        self._waiting = defaultdict[str | None, Group](list)
        self._motion = defaultdict[str | None, Motion](Motion)
        self._tampering = tampering
        self._freezing = FreezeDetector()
        self._drawn_on: Shape | None = None
        self._boxes: tuple[Shape, dict[str, Box]] = (), {}
        self.awake = view.crops_by_model()  # in its last frame
        self.frames = 1  # that wait to run together

    def cut(self, frame: Frame) -> tuple[list[Group], CameraFrame]:
        """What is ready to run, which with `--batch` may hold earlier frames' crops and lack this one's."""
        view = self.stream.view
        if view.rotate:
            frame = replace(frame, picture=turned(frame.picture, view.rotate))
        boxes, ready, skipped = self._boxes_in(frame), [], []
        if self.stream.live and self._freezing.is_frozen(frame.picture, frame.clock):
            frame = replace(frame, view_change="frozen", is_in_doubt=True)
        elif self._tampering:
            frame = frame.checked_by(self._tampering, boxes.values())
        self.frames = self.adapter.for_frames(frame.still).frames
        for part, state, model in self._parts:
            picture, group = cropped(frame.picture, boxes[part] if part else None), self._waiting[part]
            if moved := not view.motion or self._motion[part].worth_a_look(picture, frame.clock):
                group.append(Crop(self.stream.name, frame, picture, state, model, part))
            else:
                skipped.append(part)
            if group and (not moved or len(group) == self.frames or self._overdue(group, frame)):
                ready.append(self._waiting.pop(part))
        if view.motion:
            self.awake = view.crops_by_model() - Counter(map(view.model_of, skipped))
        return ready, CameraFrame(self.stream.name, frame, boxes, skipped)

    def flush(self) -> list[Group]:
        """When the stream stops or starts."""
        ready = [group for part, _, _ in self._parts if (group := self._waiting.pop(part, None))]
        self._motion.clear()
        self.awake = self.stream.view.crops_by_model()
        return ready

    def _overdue(self, group: Group, frame: Frame) -> bool:
        return self.stream.live and frame.clock - group[0].frame.clock >= BATCH_WAIT_S

    def _boxes_in(self, frame: Frame) -> dict[str, Box]:
        """A camera that comes back at another size keeps its regions."""
        if (shape := frame.picture.shape) != self._boxes[0]:
            drawn_on = shape if frame.still else self._drawn_on or frame.full_shape(self.stream.view.rotate)
            self._boxes, self._drawn_on = (
                (shape, self.stream.view.boxes(frame.source, shape, drawn_on)),
                drawn_on,
            )
        return self._boxes[1]

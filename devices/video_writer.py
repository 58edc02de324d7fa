"""Pictures into an H.264 video that browsers play."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path

from ..core import GearshiftError, needs_extra
from .vision import Picture

with needs_extra("cpu"):
    import av
    from av.container import OutputContainer

MARK = "Annotated by gearshift"
TICK = Fraction(1, 1000)


class VideoWriter:
    def __init__(self, path: Path, is_live: bool) -> None:
        """A live video is in fragments, so that it plays up to a kill. Any other appears once whole."""
        if path.suffix.lower() != ".mp4" or not path.parent.is_dir():
            raise GearshiftError(f"Cannot write {path}. Name an .mp4 file in a folder that exists.")
        if path.exists() and not _is_ours(path):
            raise GearshiftError(
                f"{path} was not made by --annotate, so it was left alone. Name another file."
            )
        self._path = path
        self._written = path if is_live else path.with_name(f".{path.name}.partial")
        self._flags = "frag_keyframe+empty_moov+default_base_moof" if is_live else "faststart"
        self._container: OutputContainer | None = None
        self._began = 0.0
        self._ticks = -1

    def write(self, picture: Picture, clock: float, fps: float) -> None:
        """Every picture takes the size of the first."""
        if not self._container:
            self._container = self._open(picture, fps)
            self._began = clock
        [stream] = self._container.streams.video
        frame = av.VideoFrame.from_ndarray(picture, "bgr24")
        ticks = round((clock - self._began) / TICK)
        if ticks <= self._ticks:  # another file has begun
            ticks = self._ticks + max(round(1 / fps / TICK), 1)
            self._began = clock - ticks * TICK
        frame.pts = self._ticks = ticks
        frame.time_base = TICK
        self._container.mux(stream.encode(frame))

    def close(self) -> None:
        if container := self._container:
            self._container = None
            with container:
                container.mux(container.streams.video[0].encode(None))
            self._written.replace(self._path)

    def _open(self, picture: Picture, fps: float) -> OutputContainer:
        container = av.open(str(self._written.absolute()), "w", "mp4", {"movflags": self._flags})
        container.metadata["comment"] = MARK
        stream = container.add_stream(
            "libx264", Fraction(fps).limit_denominator(1001), {"preset": "veryfast"}
        )
        stream.height, stream.width = (max(side & ~1, 2) for side in picture.shape[:2])
        stream.pix_fmt = "yuv420p"
        stream.codec_context.time_base = TICK
        stream.codec_context.gop_size = max(round(2 * fps), 1)
        return container


def _is_ours(path: Path) -> bool:
    with suppress(av.FFmpegError, OSError), av.open(str(path.absolute()), metadata_errors="ignore") as video:
        return video.metadata.get("comment") == MARK
    return path.is_file() and not path.stat().st_size

"""The little that we read of H.264 and H.265 ourselves, because FFmpeg does not pass it on.

A packet is a row of NAL units. The syntax is that of ITU-T H.264, 7.3.2.1.1 and 7.3.3.
"""

from collections.abc import Iterator
from contextlib import suppress

START_CODE = b"\0\0\1"
SLICE, IDR_SLICE, SPS = 1, 5, 7  # H.264's kinds of unit
HEVC_RANDOM_ACCESS, HEVC_SEI = range(16, 22), (39, 40)
PLAIN_PROFILES = (66, 77, 88)  # the others have more fields in their SPS
HEADER_BYTES = 24  # enough of a slice to reach its frame number


class Units:
    """How one stream's packets are laid out: after start codes or, as in MP4, after their lengths."""

    def __init__(self, codec: str, extradata: bytes) -> None:
        self.is_hevc = codec == "hevc"
        at = 21 if self.is_hevc else 4
        self._length_bytes = extradata[at] % 4 + 1 if extradata[:1] == b"\1" and extradata[at:] else 0
        self.first = [extradata[8:]] if self._length_bytes else _after_start_codes(extradata)

    def of(self, packet: bytes) -> list[bytes]:
        return list(self._after_lengths(packet)) if self._length_bytes else _after_start_codes(packet)

    def kind(self, unit: bytes) -> int:
        return int.from_bytes(unit[:1], "big") >> self.is_hevc & (63 if self.is_hevc else 31)

    def stands_alone(self, units: list[bytes]) -> bool:
        """FFmpeg also calls the start of a gradual refresh a key frame."""
        kinds = HEVC_RANDOM_ACCESS if self.is_hevc else (IDR_SLICE,)
        return any(self.kind(unit) in kinds for unit in units)

    def without_sei(self, units: list[bytes]) -> bytes:
        """An H.265 packet less its SEI. Cameras often get those wrong, and the picture is none the worse."""
        width = self._length_bytes
        kept = (unit for unit in units if self.kind(unit) not in HEVC_SEI)
        return b"".join((len(unit).to_bytes(width, "big") if width else START_CODE) + unit for unit in kept)

    def _after_lengths(self, packet: bytes) -> Iterator[bytes]:
        end = 0
        while (start := end + self._length_bytes) < len(packet):
            end = start + int.from_bytes(packet[end:start], "big")
            yield packet[start:end]


class FrameNumbers:
    """H.264 numbers the frames that others build on. For a missing one, FFmpeg reuses the last."""

    def __init__(self, units: Units) -> None:
        self._units = units
        self._bits = 0  # of a frame number; 0 where gaps mean nothing
        self._last: int | None = None
        self.show_a_gap(units.first)

    def show_a_gap(self, units: list[bytes]) -> bool:
        """Call this for each packet in turn."""
        with suppress(ValueError):  # a header that is cut short is the decoder's to report
            for unit in units:
                kind = self._units.kind(unit)
                if kind == SPS:
                    self._bits = _frame_number_bits(_Reader(unit))
                elif kind in (SLICE, IDR_SLICE) and self._bits:
                    return self._is_out_of_turn(unit) and kind == SLICE
        return False

    def _is_out_of_turn(self, unit: bytes) -> bool:
        header = _Reader(unit[:HEADER_BYTES])
        last = self._last
        header.skip_codes(3)
        number = header.bits(self._bits)
        is_built_on = unit[0] >> 5
        if is_built_on:
            self._last = number
        return last is not None and (number - last) % (1 << self._bits) > 1


class _Reader:
    def __init__(self, unit: bytes) -> None:
        self._left = "".join(f"{byte:08b}" for byte in unit[1:512].replace(b"\0\0\3", b"\0\0"))

    def bits(self, count: int) -> int:
        taken, self._left = self._left[:count], self._left[count:]
        return int(taken, 2)

    def code(self) -> int:
        """An Exp-Golomb code."""
        return self.bits(2 * self._left.index("1") + 1) - 1

    def skip_codes(self, count: int) -> None:
        for _ in range(count):
            self.code()


def _frame_number_bits(sps: _Reader) -> int:
    profile = sps.bits(24) >> 16
    sps.skip_codes(1)
    if profile not in PLAIN_PROFILES:
        has_full_colour = sps.code() == 3
        if has_full_colour and sps.bits(1):  # its planes are coded apart, under other slice headers
            return 0
        sps.skip_codes(2)
        has_scaling_lists = sps.bits(2) & 1
        for at in range((12 if has_full_colour else 8) * has_scaling_lists):
            if sps.bits(1):
                _skip_scaling_list(sps, 16 if at < 6 else 64)
    bits = sps.code() + 4
    order = sps.code()
    if order == 0:
        sps.skip_codes(1)
    elif order == 1:
        sps.bits(1)
        sps.skip_codes(2)
        sps.skip_codes(sps.code())
    sps.skip_codes(1)
    allows_gaps = sps.bits(1)
    return 0 if allows_gaps or bits > 16 else bits


def _skip_scaling_list(sps: _Reader, length: int) -> None:
    scale = 8
    for _ in range(length):
        code = sps.code()
        scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if not scale:
            return


def _after_start_codes(data: bytes) -> list[bytes]:
    return data.split(START_CODE)[1:]

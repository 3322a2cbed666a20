"""A video's frames as a player shows them, and pictures written as a video. It needs PyAV."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from relay_frontend.vision.video_formats import WRITTEN

# By the signs of the display matrix's a, b, c and d, which move (x, y) to (ax + cy, bx + dy).
_UPRIGHTING = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
}
_USUAL_RATE = Fraction(25)  # FFmpeg's, for a stream that states none
_MISSING_SECONDS = 0.25  # containers round their durations, but by less
_WITHOUT_PTS = ("avi", "asf")  # their `pts` follows the order of decoding, and not of showing
_RESTART_SECONDS = 1  # a clock that goes back by more has begun again, as in joined .ts files
_BT601, _LIMITED_RANGE = 6, 1  # FFmpeg's numbers for what its conversion from RGB gives
_ENCODER_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "20"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "6", "crf": "28", "b": "0"},
}
_STAMP_KEY = "comment"
_of_this_thread = threading.local()


@dataclass(frozen=True)
class Clock:
    tick: Fraction  # in seconds
    rate: Fraction  # frames a second, on average


@dataclass(frozen=True)
class Frame:
    """Decoded, but not yet converted, which any thread may do."""

    time: Fraction  # in seconds, from the first frame
    clock: Clock
    stored: av.VideoFrame
    pixel_aspect: Fraction
    turn: Image.Transpose | None

    def pixels(self, order: str = "rgb") -> np.ndarray:
        """Upright and with square pixels, as uint8 (height, width, 3)."""
        if not hasattr(_of_this_thread, "reformatter"):  # which is costly to set up
            _of_this_thread.reformatter = VideoReformatter()
        width = max(1, round(self.stored.width * self.pixel_aspect))
        converted = _of_this_thread.reformatter.reformat(
            self.stored, width=width, format=f"{order}24", threads=1
        )
        pixels = converted.to_ndarray()
        if self.turn is None:
            return pixels
        return np.asarray(Image.fromarray(pixels).transpose(self.turn))


class _Timeline:
    """Each frame's seconds from the first."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._origin: Fraction | None = None
        self._last = -1 / clock.rate

    def next(self, ticks: int | None) -> Fraction:
        time = self._last + 1 / self._clock.rate
        if ticks is not None:
            stated = ticks * self._clock.tick
            if self._origin is None or stated - self._origin < self._last - _RESTART_SECONDS:
                self._origin = stated - time
            time = stated - self._origin
        self._last = time
        return time


class Reader(contextlib.AbstractContextManager["Reader"]):
    """A file's main video stream. One that cannot be read raises ValueError."""

    def __init__(self, path: str, threads: int = 1) -> None:
        try:
            # Without "file:", FFmpeg takes the start of a name such as 12:30.mp4 for a protocol.
            self._container = av.open(f"file:{os.path.abspath(path)}", metadata_errors="replace")
        except av.FFmpegError as error:
            raise ValueError(f"cannot read the video {path}: {error.strerror}") from None
        self._path = path
        stream: Any = self._container.streams.best("video")
        if stream is None or stream.codec_context is None:
            self._container.close()
            raise ValueError(f"{path} has no video stream that FFmpeg can decode")
        stream.thread_type = "AUTO"
        stream.thread_count = threads
        self._stream = stream
        rate = stream.average_rate or stream.guessed_rate or _USUAL_RATE
        self._clock = Clock(stream.time_base or 1 / rate, rate)

    def __exit__(self, *_: object) -> None:
        self._container.close()

    @property
    def expected_count(self) -> int:
        """Of frames, by the header. It may be wrong, and is 0 if that says nothing."""
        seconds = (self._container.duration or 0) / av.time_base
        return int(self._stream.frames or round(seconds * self._clock.rate))

    @property
    def stamp(self) -> str:
        """As `Writer` was given it, or empty. Matroska spells the key in capitals."""
        notes = {key.lower(): text for key, text in self._container.metadata.items()}
        return notes.get(_STAMP_KEY, "")

    def frames(self) -> Iterator[Frame | ValueError]:
        """Each in turn, or why one is lost. There is at least one or the other."""
        aspect = self._stream.sample_aspect_ratio or Fraction(1)
        first: Frame | None = None
        is_empty = True
        timeline = _Timeline(self._clock)
        has_pts = self._container.format.name not in _WITHOUT_PTS
        for stored in self._decoded():
            is_empty = False
            if isinstance(stored, ValueError):
                yield stored
                continue
            time = timeline.next(stored.pts if has_pts else stored.dts)
            frame = Frame(time, self._clock, stored, aspect, first.turn if first else _turn(stored))
            first = first or frame
            yield frame
        if is_empty:
            yield ValueError(f"{self._path} has no frames")

    def _decoded(self) -> Iterator[av.VideoFrame | ValueError]:
        reached = 0.0
        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    reached = max(reached, float(end))
                # An empty packet would end the decoding.
                if packet.stream.index == self._stream.index and packet.size:
                    yield from self._decode(packet)
        except av.FFmpegError as error:
            yield from self._decode(None)
            yield ValueError(f"cannot read the rest of {self._path}: {error.strerror}")
            return
        yield from self._decode(None)
        stated = (self._container.duration or 0) / av.time_base
        if 0 < reached < stated - _MISSING_SECONDS:
            message = f"{self._path} seems cut short: it ends at {reached:.2f} s of {stated:.2f} s"
            warnings.warn(message, stacklevel=1)

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame | ValueError]:
        try:
            return list(self._stream.codec_context.decode(packet))
        except av.FFmpegError as error:
            return [ValueError(f"{self._path} has a damaged frame: {error.strerror}")]


def _turn(frame: av.VideoFrame) -> Image.Transpose | None:
    """`frame.rotation` would leave out a mirror."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    corner = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
    signs = np.round(corner / max(abs(corner).max(), 1)).astype(int)
    return _UPRIGHTING.get(tuple(signs.tolist()))


class Writer(contextlib.AbstractContextManager["Writer"]):
    """A video of `size`, in the format that `suffix` names. It has no sound."""

    def __init__(
        self, path: str, suffix: str, size: tuple[int, int], clock: Clock, stamp: str
    ) -> None:
        container, codec = WRITTEN[suffix.lower()]
        self._size = size
        self._tick = 1 / clock.rate if container == "avi" else clock.tick  # AVI has a frame a tick
        self._last = -1
        self._reformatter = VideoReformatter()
        self._container = av.open(f"file:{path}", "w", format=container)
        self._container.metadata[_STAMP_KEY] = stamp
        rate = clock.rate.limit_denominator(1001)
        stream: Any = self._container.add_stream(codec, rate, _ENCODER_OPTIONS[codec])
        # Players want a colour for every 2 by 2 pixels, and so even sides.
        stream.width, stream.height = (side + side % 2 for side in size)
        stream.pix_fmt = "yuv420p"
        stream.time_base = stream.codec_context.time_base = self._tick
        stream.codec_context.colorspace = _BT601
        stream.codec_context.color_range = _LIMITED_RANGE
        stream.codec_context.max_b_frames = 0  # AVI cannot time them
        self._stream = stream

    def add(self, picture: Image.Image, time: Fraction) -> None:
        pixels = np.asarray(picture if picture.size == self._size else picture.resize(self._size))
        width, height = self._size
        if width % 2 or height % 2:
            pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame = self._reformatter.reformat(frame, format="yuv420p", threads=1)
        frame.pts = self._last = max(round(time / self._tick), self._last + 1)
        frame.time_base = self._tick
        self._container.mux(self._stream.encode(frame))

    def __exit__(self, error: object, *_: object) -> None:
        if error is not None:
            with contextlib.suppress(av.FFmpegError, OSError):  # the first error says more
                self._container.close()
            return
        with self._container:
            self._container.mux(self._stream.encode(None))

"""How frames are chosen and sized."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import lru_cache

from daft_mcap.argument_checks import check_choice, check_count
from daft_mcap.timeline.slots import Rate
from daft_mcap.timeline.units import duration_ns
from daft_mcap.video.decoders import VideoDecoder

_LONGEST_SIDE = 16_384


@dataclass(frozen=True)
class Placement:
    """A picture is scaled to `scaled`, and its corner put at `offset` in a frame of `frame`. Rows come first."""

    frame: tuple[int, int]
    scaled: tuple[int, int]
    offset: tuple[int, int]


@dataclass(frozen=True)
class Framing:
    """How one camera's packets become frames. `channels` are the `CameraKind`'s."""

    resize: tuple[int, int] | None = None
    fit: str = "stretch"
    channels: int | None = None
    decoder: type[VideoDecoder] | None = None

    def __post_init__(self) -> None:
        check_choice("fit", self.fit, ("stretch", "crop", "pad"))
        if self.decoder is not None and not callable(self.decoder):
            raise TypeError(f"decoder must be a decoder's class, not {self.decoder!r}.")
        if self.resize is not None:
            if not isinstance(self.resize, tuple | list) or len(self.resize) != 2:
                raise TypeError(f"resize must be (height, width), not {self.resize!r}.")
            size = tuple(check_count("Each side of resize", side) for side in self.resize)
            if max(size) > _LONGEST_SIDE:
                raise ValueError(f"Each side of resize must be at most {_LONGEST_SIDE}, not {self.resize!r}.")
            object.__setattr__(self, "resize", size)

    def place(self, size: tuple[int, int]) -> Placement:
        return _placement(size, self.resize, self.fit)


@lru_cache(maxsize=256)
def _placement(size: tuple[int, int], resize: tuple[int, int] | None, fit: str) -> Placement:
    if resize is None or fit == "stretch":
        return Placement(resize or size, resize or size, (0, 0))
    (height, width), (rows, columns) = size, resize
    if (rows * width >= columns * height) == (fit == "crop"):
        scaled = rows, max(1, (2 * width * rows + height) // (2 * height))
    else:
        scaled = max(1, (2 * height * columns + width) // (2 * width)), columns
    return Placement(resize, scaled, (int((rows - scaled[0]) / 2), int((columns - scaled[1]) / 2)))


@dataclass(frozen=True)
class VideoOptions:
    """How cameras are decoded.

    Args:
        fps: Keeps the first frame of each `1/fps` slot, counted from the epoch. None keeps all.
        resize: `(height, width)`. None keeps the camera's size.
        fit: Where the shapes differ: `"stretch"`, `"crop"` (the centre) or `"pad"` (black bars).
        max_lead_in_s: A frame further than this from its keyframe is left out, with a warning.
        decoder: The class of [another decoder](formats.md#another-decoder). None is FFmpeg on the CPU.
    """

    fps: float | None = None
    resize: tuple[int, int] | None = None
    fit: str = "stretch"
    max_lead_in_s: float = 10
    _: KW_ONLY
    decoder: type[VideoDecoder] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "resize", VideoPlan.of(self).framing.resize)


@dataclass(frozen=True)
class VideoPlan:
    """`VideoOptions` in exact units."""

    rate: Rate | None
    framing: Framing
    max_lead_in_ns: int

    @staticmethod
    def of(options: object) -> VideoPlan:
        if not isinstance(options, VideoOptions):
            raise TypeError(f"video must be a VideoOptions, not {options!r}.")
        return VideoPlan(
            None if options.fps is None else Rate.of("fps", options.fps),
            Framing(options.resize, options.fit, decoder=options.decoder),
            duration_ns("max_lead_in_s", options.max_lead_in_s, allow_zero=True),
        )

    @property
    def identity(self) -> list[object]:
        """For `row_id`."""
        rate, framing = self.rate, self.framing
        return [
            rate and [rate.count, rate.span],
            framing.resize and [*framing.resize, framing.fit],
            self.max_lead_in_ns,
        ]

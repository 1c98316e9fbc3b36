"""Reads one camera's frames through a cache: a miss decodes its GOP, and keeps all that will be asked for of it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from daft_mcap.container import Reader
from daft_mcap.errors import McapError
from daft_mcap.runtime import cache
from daft_mcap.timeline.units import SECOND
from daft_mcap.video.bitstream import stills
from daft_mcap.video.cache import FrameCache
from daft_mcap.video.cache.packing import Packing
from daft_mcap.video.cache.store import EntryPlace, Group, Key
from daft_mcap.video.camera import Camera
from daft_mcap.video.options import Framing
from daft_mcap.video.reader import TrackFrames
from daft_mcap.video.track import Track, frame_keys

WantedTimes = Callable[[int, int], np.ndarray]
"""Gives at least the log times, from a start to an end, of the frames that a dataset will ever ask for."""

_LEAST_FILL_NS = 9 * SECOND // 10
"""Short GOPs are filled many at a time, since they share their chunks."""
_FIRST_LOOK_NS = SECOND // 4


def _decoder_name(decoder: Any) -> str | None:
    """One with no name of its own, such as a lambda or a partial, is known by its code and its arguments."""
    if decoder is None:
        return None
    if "<" in getattr(decoder, "__qualname__", "<"):
        return hashlib.sha256(cloudpickle.dumps(decoder)).hexdigest()
    return f"{decoder.__module__}.{decoder.__qualname__}"


class CameraFrames:
    """Picklable, and safe across threads. A hit reads nothing of the recording. With no `cache`, all are misses."""

    def __init__(
        self,
        camera: Camera,
        framing: Framing,
        dtype: str = "uint8",
        cache: FrameCache | None = None,
        yuv420: bool = False,
    ) -> None:
        self.camera, self.framing, self.store = camera, framing, None if cache is None else cache._frames
        quality = cache.quality if cache and dtype == "uint8" and not framing.channels else None
        self.packing = Packing(dtype, framing.channels, yuv420, quality)
        size = "full size" if framing.resize is None else "{}×{} {}".format(*framing.resize, framing.fit)
        content = f"{camera.topic}, {size}, {'lossless' if quality is None else f'quality {quality}'}"
        options = [content, camera.max_lead_in_ns, dtype, framing.channels, yuv420, _decoder_name(framing.decoder)]
        self.group = Group.of(camera.recording, content, options)
        if self.store is not None:
            # Or the first miss could evict what this very dataset stored in an earlier run.
            self.store.touch([self.group.name], 0)

    def decoding(self, track: Track, uses: dict[int, int], reader: Reader) -> TrackFrames[np.ndarray]:
        """Gives entries. It takes the track over."""
        size, packing = self.camera.frame_size(self.framing, reader), self.packing
        return TrackFrames(track, uses, size, self.framing, packing.dtype, packing.pack)

    def fill(self, key: Key, wanted: WantedTimes, reader: Reader) -> Collection[Key]:
        """Stores the wanted frames of the GOP that has this one, as far as there is room. Gives those that it tried."""
        if (store := self.store) is None or store.space.is_full:
            return ()
        # What is wrong with another frame is no error of this one. Its own comes again when it is read by itself.
        with suppress(McapError):
            if (span := self._least_span(key, reader)) is None:
                return ()
            start = span[0]
            with store.filling("frames", self.group, start // SECOND):
                if store.get(self.group, key) is not None:
                    return ()
                track, count = self._gops(*span, reader)
                keys, times = frame_keys(track)[:count], track.times[:count]
                asked = np.isin(times, wanted(start, int(times[-1]) + 1)) | (times == key[0])
                own = {frame: tuple(keys[frame].tolist()) for frame in np.flatnonzero(asked).tolist()}
                places = store.find(self.group, own.values())
                missing = [frame for frame, one in own.items() if one not in places or places[one].read() is None]
                decoding = self.decoding(track, dict.fromkeys(missing, 1), reader)
                for frame in missing:
                    entry = decoding.read([frame]).get(frame)
                    if entry is not None and not store.put(self.group, own[frame], entry):
                        break
                return own.values()
        return ()

    def _least_span(self, key: Key, reader: Reader) -> tuple[int, int] | None:
        """From the keyframe that a frame needs until past the frame. Stills go by whole seconds, so no two overlap."""
        time, recording = key[0], self.camera.recording
        if recording.remote:
            # One request, where the searches back and ahead would make several in turn.
            ids = recording.channel_ids([self.camera.topic])
            reader.load(recording.chunks_with(ids, time - 2 * SECOND, time + SECOND + _FIRST_LOOK_NS))
        track = self.camera.track(time, time + 1, reader)
        if key[1] >= len(track.times) or not track.exact[key[1]]:
            return None
        if track.picture(key[1]).decoder in stills.NAMES:
            return time - time % SECOND, time - time % SECOND + SECOND
        start = min(track.pictures[track.picture(key[1]).entry].packet.log_time, time)
        return start, max(time + 1, start + _LEAST_FILL_NS)

    def _gops(self, start_ns: int, least: int, reader: Reader) -> tuple[Track, int]:
        """A track from a keyframe on, and how many of its frames come before the first keyframe from `least` on."""
        # A look that falls short parses the packets again, so the first goes as far as the topic's last one had to.
        camera, lengths, key = self.camera, cache("stream_properties"), ("filled span", self.camera.topic)
        look = max(start_ns + lengths.get(key, 0) - least, 0) + _FIRST_LOOK_NS
        furthest = min(least + camera.max_lead_in_ns, camera.recording.end_ns)
        while True:
            track = camera.track(start_ns, least + look, reader)
            for frame in range(int(np.searchsorted(track.times, least)), len(track.times)):
                if track.picture(frame).entry == track.indexes[frame]:
                    lengths.put(key, int(track.times[frame]) - start_ns)
                    return track, frame
            if least + look >= furthest:
                return track, len(track.times)
            look *= 4


class CachedFrames:
    """Some frames of a camera, by their place in `keys`, each of which is kept for so many `uses`.

    Misses are seen to at once, which may be on a thread that reads ahead. With `wanted`, their GOPs are filled. Others
    are decoded only as they are read, and stored then, which suits a caller that goes through whole GOPs anyway.
    """

    def __init__(
        self,
        camera: CameraFrames,
        keys: Sequence[Key],
        uses: Sequence[int],
        wanted: WantedTimes | None,
        reader: Reader | None = None,
    ) -> None:
        self._camera, self._keys, self._uses, self._wanted = camera, keys, list(uses), wanted
        self.kept: dict[int, Any] = {}
        self._in_track: dict[int, int] = {}
        self._places = self._find(range(len(keys)))
        for place in self._places.values() if wanted is not None else ():
            place.prefetch()
        if missing := [frame for frame in range(len(keys)) if frame not in self._places]:
            reader = reader or Reader(camera.camera.recording)
            if missing := self._fill(missing, reader):
                self._decoding, self._in_track = self._decode(missing, reader)

    def read(self, frames: Collection[int]) -> dict[int, Any]:
        """Those of the distinct `frames` that decode. -1 is none."""
        own = [frame for frame in frames if frame >= 0]
        found = {frame: self.kept[frame] for frame in own if frame in self.kept}
        new = [frame for frame in own if frame not in found]
        entries = self._stored(new)
        if pending := {frame: self._in_track[frame] for frame in new if frame in self._in_track}:
            entries |= self._taken(self._decoding, pending)
        if lost := [frame for frame in new if frame in self._places and frame not in entries]:
            entries |= self._mended(lost)
        found |= {frame: self._camera.packing.unpack(entry) for frame, entry in entries.items()}
        for frame in own:
            self._uses[frame] -= 1
            if self._uses[frame] > 0 and frame in found:
                self.kept[frame] = found[frame]
            else:
                self.kept.pop(frame, None)
        return found

    def _find(self, frames: Collection[int]) -> dict[int, EntryPlace]:
        store, keys = self._camera.store, self._keys
        places = {} if store is None else store.find(self._camera.group, [keys[frame] for frame in frames])
        return {frame: places[keys[frame]] for frame in frames if keys[frame] in places}

    def _stored(self, frames: Collection[int]) -> dict[int, np.ndarray]:
        entries = {frame: self._places[frame].read() for frame in frames if frame in self._places}
        return {frame: entry for frame, entry in entries.items() if entry is not None}

    def _fill(self, frames: Collection[int], reader: Reader) -> list[int]:
        """Gives those that the cache still lacks."""
        if self._wanted is not None:
            tried: set[Key] = set()
            for key in sorted(self._keys[frame] for frame in frames):
                if key not in tried:
                    tried.update(self._camera.fill(key, self._wanted, reader))
            self._places |= self._find(frames)
        return [frame for frame in frames if frame not in self._places]

    def _mended(self, frames: Collection[int]) -> dict[int, np.ndarray]:
        """Of frames whose entries are damaged, or have been removed since they were found."""
        self._fill(frames, reader := Reader(self._camera.camera.recording))
        entries = self._stored(frames)
        if not (lost := [frame for frame in frames if frame not in entries]):
            return entries
        # A block's other frames are probably lost too. They are decoded in the same pass, as they are read.
        later = [frame for frame, uses in enumerate(self._uses) if uses > 0 and frame not in self.kept]
        self._decoding, self._in_track = self._decode([frame for frame in later if frame not in entries], reader)
        self._places = {}
        return entries | self._taken(self._decoding, {n: self._in_track[n] for n in lost if n in self._in_track})

    def _decode(self, frames: Collection[int], reader: Reader) -> tuple[TrackFrames[np.ndarray], dict[int, int]]:
        """With each one's frame in the track, where that has it."""
        times = [self._keys[frame][0] for frame in frames]
        track = self._camera.camera.track(min(times), max(times) + 1, reader)
        known = {(time, rank): number for number, (time, rank) in enumerate(frame_keys(track).tolist())}
        in_track = {frame: known[self._keys[frame]] for frame in frames if self._keys[frame] in known}
        return self._camera.decoding(track, dict.fromkeys(in_track.values(), 1), reader), in_track

    def _taken(self, decoding: TrackFrames[np.ndarray], in_track: dict[int, int]) -> dict[int, np.ndarray]:
        decoded, store, group = decoding.read(list(in_track.values())), self._camera.store, self._camera.group
        entries = {frame: decoded[own] for frame, own in in_track.items() if own in decoded}
        for frame, entry in entries.items():
            if store is not None and not store.space.is_full and store.get(group, self._keys[frame]) is None:
                store.put(group, self._keys[frame], entry)
        return entries

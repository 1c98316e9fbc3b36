"""Read MCAP robot recordings as decoded clips and aligned samples in Daft.

The names here and in `daft_mcap.torch` are the whole public API. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from daft_mcap.annotate.captions import caption as caption
    from daft_mcap.annotate.hands import track_hands as track_hands
    from daft_mcap.annotate.quality import signal_quality as signal_quality
    from daft_mcap.annotate.quality import video_quality as video_quality
    from daft_mcap.dataframe.decode import decode_clip as decode_clip
    from daft_mcap.dataframe.decode import decode_frame as decode_frame
    from daft_mcap.dataframe.episodes import find_episodes as find_episodes
    from daft_mcap.dataframe.inventory import list_topics as list_topics
    from daft_mcap.dataframe.inventory import read_attachments as read_attachments
    from daft_mcap.dataframe.inventory import read_metadata as read_metadata
    from daft_mcap.dataframe.manifest import read_manifest as read_manifest
    from daft_mcap.dataframe.read import read as read
    from daft_mcap.dataframe.samples import read_samples as read_samples
    from daft_mcap.dataframe.stats import compute_stats as compute_stats
    from daft_mcap.dataframe.thumbnails import thumbnail as thumbnail
    from daft_mcap.dataframe.topic import read_topic as read_topic
    from daft_mcap.errors import McapError as McapError
    from daft_mcap.errors import McapWarning as McapWarning
    from daft_mcap.export.annotations import read_annotations as read_annotations
    from daft_mcap.export.annotations import write_annotations as write_annotations
    from daft_mcap.export.mp4 import encode_mp4 as encode_mp4
    from daft_mcap.export.player import play as play
    from daft_mcap.export.skip import skip_written as skip_written
    from daft_mcap.export.webdataset import write_webdataset as write_webdataset
    from daft_mcap.iterate import iter_windows as iter_windows
    from daft_mcap.lerobot.read import read_lerobot as read_lerobot
    from daft_mcap.lerobot.to_mcap import lerobot_to_mcap as lerobot_to_mcap
    from daft_mcap.lerobot.write import write_lerobot as write_lerobot
    from daft_mcap.limits import Limits as Limits
    from daft_mcap.samples.fields import CameraInfoField as CameraInfoField
    from daft_mcap.samples.fields import ConcatField as ConcatField
    from daft_mcap.samples.fields import CustomField as CustomField
    from daft_mcap.samples.fields import NumericField as NumericField
    from daft_mcap.samples.fields import TrajectoryField as TrajectoryField
    from daft_mcap.samples.fields import TransformField as TransformField
    from daft_mcap.samples.fields import VideoField as VideoField
    from daft_mcap.timeline.windows import WindowSpec as WindowSpec
    from daft_mcap.video.options import VideoOptions as VideoOptions

__version__ = "0.1.0"

_HOMES = {
    "McapError": "errors",
    "McapWarning": "errors",
    "Limits": "limits",
    "WindowSpec": "timeline.windows",
    "VideoOptions": "video.options",
    "iter_windows": "iterate",
    "read": "dataframe.read",
    "decode_clip": "dataframe.decode",
    "decode_frame": "dataframe.decode",
    "list_topics": "dataframe.inventory",
    "read_attachments": "dataframe.inventory",
    "read_metadata": "dataframe.inventory",
    "thumbnail": "dataframe.thumbnails",
    "read_topic": "dataframe.topic",
    "find_episodes": "dataframe.episodes",
    "read_samples": "dataframe.samples",
    "compute_stats": "dataframe.stats",
    "read_manifest": "dataframe.manifest",
    "CameraInfoField": "samples.fields",
    "ConcatField": "samples.fields",
    "CustomField": "samples.fields",
    "NumericField": "samples.fields",
    "TrajectoryField": "samples.fields",
    "TransformField": "samples.fields",
    "VideoField": "samples.fields",
    "signal_quality": "annotate.quality",
    "video_quality": "annotate.quality",
    "caption": "annotate.captions",
    "track_hands": "annotate.hands",
    "encode_mp4": "export.mp4",
    "play": "export.player",
    "write_webdataset": "export.webdataset",
    "read_annotations": "export.annotations",
    "write_annotations": "export.annotations",
    "skip_written": "export.skip",
    "read_lerobot": "lerobot.read",
    "write_lerobot": "lerobot.write",
    "lerobot_to_mcap": "lerobot.to_mcap",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

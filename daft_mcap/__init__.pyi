"""The public names. `lazy_loader` reads this file at run time, as type checkers do."""

from .annotate.captions import caption as caption
from .annotate.hands import track_hands as track_hands
from .annotate.quality.signal import signal_quality as signal_quality
from .annotate.quality.video import video_quality as video_quality
from .dataframe.decode import decode_clip as decode_clip
from .dataframe.decode import decode_frame as decode_frame
from .dataframe.episodes import find_episodes as find_episodes
from .dataframe.inventory import list_topics as list_topics
from .dataframe.inventory import read_attachments as read_attachments
from .dataframe.inventory import read_metadata as read_metadata
from .dataframe.manifest import read_manifest as read_manifest
from .dataframe.read import read as read
from .dataframe.samples import read_samples as read_samples
from .dataframe.stats import compute_stats as compute_stats
from .dataframe.thumbnails import thumbnail as thumbnail
from .dataframe.topic import read_topic as read_topic
from .errors import McapError as McapError
from .errors import McapWarning as McapWarning
from .export.formats.annotations import read_annotations as read_annotations
from .export.formats.annotations import write_annotations as write_annotations
from .export.formats.webdataset import write_webdataset as write_webdataset
from .export.mp4 import encode_mp4 as encode_mp4
from .export.player import play as play
from .export.resume.skip import skip_written as skip_written
from .iterate import iter_windows as iter_windows
from .lerobot.reading.read import read_lerobot as read_lerobot
from .lerobot.to_mcap.convert import lerobot_to_mcap as lerobot_to_mcap
from .lerobot.writing.write import write_lerobot as write_lerobot
from .limits import Limits as Limits
from .preparation.job import prepare as prepare
from .samples.fields.camera_info import CameraInfoField as CameraInfoField
from .samples.fields.concat import ConcatField as ConcatField
from .samples.fields.custom import CustomField as CustomField
from .samples.fields.derived import DerivedField as DerivedField
from .samples.fields.numeric import NumericField as NumericField
from .samples.fields.trajectory import TrajectoryField as TrajectoryField
from .samples.fields.transform import TransformField as TransformField
from .samples.fields.video import VideoField as VideoField
from .timeline.windows import WindowSpec as WindowSpec
from .video.options import VideoOptions as VideoOptions

__version__: str

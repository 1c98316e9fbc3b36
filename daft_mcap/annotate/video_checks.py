from daft_mcap.annotate.quality.video import VideoQuality, VideoThresholds, check_video  # noqa: F401

from daft_mcap.annotate.quality.signal import SignalThresholds  # noqa: F401

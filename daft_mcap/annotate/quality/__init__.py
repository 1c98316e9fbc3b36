"""Quality checks of clips. A new one is a threshold, a metric and a problem's name in `video` or `signal`."""

from daft_mcap.annotate.quality.columns import quality_type  # noqa: F401
from daft_mcap.annotate.quality.signal import checked_signal  # noqa: F401

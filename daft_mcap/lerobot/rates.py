"""The rate at which a topic comes."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from daft_mcap.container import Recording
from daft_mcap.samples.fields import ConcatField, Field, VideoField
from daft_mcap.samples.staleness import topic_cadence
from daft_mcap.samples.survey import Survey
from daft_mcap.scan.episodes import Catalog
from daft_mcap.timeline.cadence import FEWEST_MESSAGES
from daft_mcap.timeline.units import SECOND

MOST_FPS = 1000
_TIMED_MESSAGES = 1024


def usual_fps(catalog: Catalog, fields: Mapping[str, Field]) -> int:
    """That of the first camera, or else of the first field."""
    field = next((one for one in fields.values() if isinstance(one, VideoField)), next(iter(fields.values())))
    survey = Survey(catalog)
    topic = survey.topic(vars(field.fields[0] if isinstance(field, ConcatField) else field)["topic"])
    for recording in survey.holders(topic):
        if 0 < (period := period_ns(recording, topic)) < math.inf:
            return int(np.clip(round(SECOND / period), 1, MOST_FPS))
    raise ValueError(f"{topic} has too few messages to tell its rate. Give fps.")


def period_ns(recording: Recording, topic: str) -> float:
    """From the first messages. It is 0 where there are not two, and infinite where the topic is latched."""
    cadence = topic_cadence(recording, topic)
    if cadence.latched and len(cadence.times) < FEWEST_MESSAGES:
        return math.inf
    times = cadence.times[:_TIMED_MESSAGES]
    if not len(steps := np.diff(times)):
        return 0
    low, median, high = np.quantile(steps, [0.25, 0.5, 0.75])
    dropouts = np.flatnonzero(steps >= max(1.5 * high, median + 4 * (median - low)))
    # A least-squares slope through the runs between dropouts, in which jitter cancels out.
    runs = [(np.arange(len(run)) - (len(run) - 1) / 2, run - run[0]) for run in np.split(times, dropouts + 1)]
    return float(sum(places @ run for places, run in runs) / sum(places @ places for places, _ in runs))

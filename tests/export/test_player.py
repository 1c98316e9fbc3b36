import numpy as np
import pytest
from daft import col

import daft_mcap as dm
from tests.support import chromium
from tests.support.clips import CLIP, counting_clip, mp4_frames, results

WATCH = """
const seen = [];
for (const video of document.querySelectorAll("video")) {
    const next = name => new Promise((done, fail) => {
        video.addEventListener(name, done, {once: true});
        video.onerror = () => fail(video.error.message);
    });
    if (video.error) throw video.error.message;
    while (video.currentTime === 0) await next("timeupdate");
    video.pause();
    const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d"), colours = [];
    for (let k = 0; k < 6; k++) {
        video.currentTime = (k + 0.5) / 10;
        do await next("seeked"); while (video.seeking);
        await new Promise(done => setTimeout(done, 100));
        canvas.drawImage(video, 0, 0);
        colours.push([...canvas.getImageData(20, 20, 1, 1).data.slice(0, 3)]);
    }
    seen.push({size: [video.videoHeight, video.videoWidth], duration: video.duration, colours});
}
return seen;
"""


def test_a_browser_plays_it_unasked_and_shows_frame_k_in_slot_k_in_its_true_colours():
    colours = np.array([[220, 30, 30], [30, 200, 40], [20, 40, 230], [0, 0, 0], [255, 255, 255], [60, 60, 60]])
    clip = np.tile(colours.astype(np.uint8)[:, None, None], (1, 720, 1280, 1))
    (mp4,) = results(dm.encode_mp4(col("x"), fps=10), x=([clip], CLIP))
    page = dm.play(mp4)._repr_html_() + dm.play(clip[:, :63, :95], fps=10)._repr_html_()

    large, small = chromium.evaluate(page, WATCH)

    assert (large["size"], small["size"]) == ([720, 1280], [64, 96])
    for video in large, small:
        assert video["duration"] == pytest.approx(0.6)
        assert np.abs(video["colours"] - colours).max() <= 4


def test_an_mp4_plays_as_it_is_or_at_the_rate_asked():
    mp4 = dm.play(counting_clip(3), 10).mp4
    assert dm.play(mp4).mp4 == mp4
    assert [frame.time for frame in mp4_frames(dm.play(mp4, 2).mp4)] == [0, 0.5, 1]
    assert len(repr(dm.play(mp4))) < 120


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((col("x"), 10), "Take it from a row"), ((counting_clip(2),), "fps"), ((counting_clip(0), 10), "no frames")],
)
def test_what_cannot_be_played_is_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dm.play(*arguments)

import json
from pathlib import Path

import pytest

from daft_mcap.cli import main
from daft_mcap.work import measure
from tests.support.pictures import numbered
from tests.support.recordings import Topic, blobs, camera, time_of, write


def examine(capsys, *words):
    code = main(["info", "--json", *map(str, words)])
    return code, json.loads(capsys.readouterr().out)["recordings"]


def kinds(report):
    return [finding["kind"] for finding in report["findings"]]


def test_a_sound_recording_is_described_and_passes_strict(tmp_path, capsys):
    path = write(tmp_path / "x.mcap", camera(numbered("h264", 90, 14, 3), stamps="display"), blobs("/a", 300))
    code, [report] = examine(capsys, path, "--strict", "--deep")
    assert (code, report["findings"], report["indexed"], report["time_ordered"]) == (0, [], True, True)
    [found] = report["cameras"]
    assert [found[key] for key in ("codecs", "sizes", "rate_hz", "gop", "b_frames", "frames")] == [
        ["H.264"],
        [[64, 96]],
        30,
        14,
        True,
        90,
    ]
    assert main(["info", path]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "/a test/Blob blob 300 100.0" in text and "/camera H.264 64×96 30.0 14 yes 0 0" in text


def test_the_sample_is_small_and_deep_finds_late_damage(tmp_path, capsys):
    topic = camera(numbered("h264", 120, 30) * 30)
    del topic.messages[3010:3015]
    path = write(tmp_path / "x.mcap", topic)
    with measure() as work:
        assert examine(capsys, path, "--strict")[0] == 0
    code, [report] = examine(capsys, path, "--deep", "--strict")
    assert work["chunks"] < report["chunks"] / 5
    assert (code, kinds(report)) == (1, ["damaged_frames", "gaps"])
    assert report["cameras"][0]["damaged"] == [{"start": time_of(3015), "end": time_of(3030)}]
    assert report["cameras"][0]["gaps"] == [{"start": time_of(3009), "end": time_of(3015)}]
    assert main(["info", path, "--deep"]) == 0
    assert "100.50–101.00 s" in capsys.readouterr().out


def _cut(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-2000])


def _flip(path):
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[:300] + b"wrong" + data[305:])


@pytest.mark.parametrize(
    ("topic", "options", "spoil", "kind", "advice"),
    [
        (blobs("/a", 900), {}, _cut, "truncated", "mcap recover"),
        (blobs("/a", 900), {}, _flip, "damaged_file", 'on_error="skip"'),
        (blobs("/a", 900), {"use_chunking": False}, None, "no_index", "mcap recover"),
        (blobs("/a", 900), {"order": lambda entries: entries[::-1]}, None, "time_order", "mcap sort"),
        (blobs("/a", 0), {}, None, "empty", "recorder"),
        (camera(numbered("h264", 400, 9999)), {}, None, "far_keyframes", "max_lead_in_s=14"),
        (camera(numbered("jpeg", 3) + numbered("jpeg", 3, size=(48, 96))), {}, None, "size_change", "resize="),
    ],
)
def test_each_finding_says_what_to_do(tmp_path, capsys, topic, options, spoil, kind, advice):
    path = write(tmp_path / "x.mcap", topic, **options)
    if spoil:
        spoil(path)
    code, [report] = examine(capsys, path, "--strict")
    assert (code, kinds(report)) == (1, [kind])
    assert advice in report["findings"][0]["message"]


def test_an_unreadable_file_fails_without_hiding_the_others(tmp_path, capsys):
    (tmp_path / "a.mcap").write_bytes(b"#ROSBAG V2.0\n")
    write(tmp_path / "b.mcap", Topic("/\x1b[2Jevil", [(1, b"")]))
    assert main(["info", str(tmp_path), str(tmp_path / "c.mcap")]) == 1
    out, err = capsys.readouterr()
    assert "/\\x1b[2Jevil" in out and "\x1b" not in out
    assert "a.mcap: it is a ROS 1 bag" in err and "c.mcap: no such file" in err and "Traceback" not in err

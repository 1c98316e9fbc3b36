import json
import tomllib

from daft_mcap.cli import main
from daft_mcap.lerobot.planning.proposal import as_toml
from tests.support.lerobot_episodes import tick
from tests.support.pictures import numbered
from tests.support.recordings import video_topic, write
from tests.support.robot_topics import json_topic


def test_a_printed_config_reads_back_with_its_fields_in_order():
    document = {
        "cameras": {"wrist": {"topic": "/a", "resize": [4, 6]}, "observation.images.é": '/"b"\\\n\u2028\x7f,'},
        "signals": {
            "state": {"topic": "/c", "names": [], "max_staleness_s": float("inf")},
            "action": [{"topic": "/d" * 80, "names": ["x", "y"]}, {"trajectory": "/e"}],
            "grip": [{"topic": "/f"}],
        },
    }
    assert json.dumps(tomllib.loads(as_toml(document))) == json.dumps(document)


def test_a_refused_proposal_for_several_recordings_is_printed_once(tmp_path, capsys):
    frames = [(tick(n), data) for n, data in numbered("h264", 2)]
    lead = json_topic("/lead", [(tick(n), {"q": [0.5, n]}) for n in range(4)])
    paths = [write(tmp_path / f"{name}.mcap", lead, video_topic(frames, f"/{name}")) for name in "ab"]
    assert main(["to-lerobot", *paths, "--out", str(tmp_path / "out"), "--dry-run"]) == 1
    assert list(tomllib.loads(capsys.readouterr().out)["cameras"]) == ["a", "b"]

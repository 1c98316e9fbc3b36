import shutil

import pytest

import daft_mcap as dm
from tests.support.recordings import SECOND, T0, Topic, write
from tests.support.twins import STATE, write_twin
from tests.support.web_server import WebServer

WINDOW = dm.WindowSpec(100)


def ids(paths, **options):
    found = dm.read(paths, window=WINDOW, **options).select("path", "row_id").sort("path").to_pydict()
    return found["row_id"]


LAYOUTS = {
    "short": {},
    "one chunk": {"padding": 3000},
    "one chunk, no CRCs": {"padding": 3000, "enable_crcs": False},
    "many chunks, no CRCs": {"padding": 3000, "chunk_size": 20_000, "enable_crcs": False},
}


@pytest.mark.parametrize("compression", ["NONE", "LZ4", "ZSTD"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_fifty_simulated_episodes_of_one_name_have_fifty_ids(tmp_path, compression, layout):
    for seed in range(50):
        write_twin(tmp_path / str(seed) / "episode.mcap", seed, compression, **LAYOUTS[layout])
    assert len(set(ids(tmp_path))) == 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chunk_size": 1 << 20}, 30),
        ({"chunk_size": 20_000, "enable_data_crcs": True}, 10),
        ({"chunk_size": 20_000, "enable_crcs": False}, 79),
        ({"use_chunking": False, "enable_crcs": False}, 10),
    ],
    ids=["the chunk's CRC", "the data's CRC", "the last message", "a file with no index"],
)
def test_one_differing_message_tells_episodes_apart_by(tmp_path, options, message):
    for seed in (1, 2):
        messages = [(T0 + n * SECOND // 20, bytes([seed * (n == message)]) * 4000) for n in range(80)]
        (tmp_path / str(seed)).mkdir()
        write(tmp_path / str(seed) / "episode.mcap", Topic(STATE, messages), compression="NONE", **options)
    assert len(set(ids(tmp_path))) == 2


@pytest.mark.filterwarnings("ignore:.*cut short")
@pytest.mark.parametrize("kept", [1, 0.7], ids=["whole", "cut"])
@pytest.mark.parametrize("options", [*LAYOUTS.values(), {"padding": 300, "chunk_size": 1, "seconds": 40}])
def test_a_copy_has_the_same_ids_here_and_on_a_server(tmp_path, options, kept):
    path = tmp_path / "a/episode.mcap"
    write_twin(path, 1, **options if kept == 1 else options | {"chunk_size": 2000})
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    with WebServer(tmp_path) as server:
        assert ids(path) == ids(tmp_path / "b") == ids(f"{server.url}/a/episode.mcap")


def test_planning_a_thousand_remote_recordings_takes_two_small_requests_for_each(tmp_path):
    first = tmp_path / "fleet/0.mcap"
    write_twin(first, 1, padding=12_000, chunk_size=100_000)
    for number in range(1, 1000):
        first.with_name(f"{number}.mcap").hardlink_to(first)
    with WebServer(tmp_path) as server:
        dm.read([f"s3://fleet/{number}.mcap" for number in range(1000)], window=WINDOW, io_config=server.io_config())
    assert len(server.requests) == 2000
    assert server.bytes_sent == 1000 * (96 << 10) < 1000 * first.stat().st_size / 9

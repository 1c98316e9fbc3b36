"""`prepare` and the training datasets, from bucket to bucket."""

import pytest

import daft_mcap as dm
from benchmarking.fleet import SECOND, START_NS
from daft_mcap.cli import main
from daft_mcap.runtime import cache
from tests.support.fleet_rows import FRONT, JOINTS
from tests.support.s3_server import SECRET, shared_s3
from tests.support.web_server import WebServer


def test_a_resumed_prepare_fetches_only_what_is_left(tmp_path, record, monkeypatch, capsys):
    s3, folder = shared_s3(), tmp_path / "episodes"
    for number in range(10):
        record(folder / f"{number}.mcap", 6.5, start_ns=START_NS + number * 64 * SECOND)
    (config := tmp_path / "job.toml").write_text("[video]\nresize = [32, 32]\n")
    source, out = s3.new_bucket(folder), f"{s3.new_bucket()}/shards"
    with WebServer(upstream=s3.url) as front:
        for name, value in {**s3.environment(), "AWS_ENDPOINT_URL": front.url}.items():
            monkeypatch.setenv(name, value)
        dm.prepare(f"{source}/[0-8].mcap", out, config)
        front.reset()
        cache("remote_chunks").clear()
        assert main(["prepare", source, f"--out={out}", f"--config={config}"]) == 0
    assert "20 clips, 18 of them done" in capsys.readouterr().err
    fetched = sum(request.sent for request in front.requests if request.path.startswith(source.removeprefix("s3:/")))
    assert 0.09 < fetched / sum(path.stat().st_size for path in folder.iterdir()) < 0.15
    written = s3.contents(out)
    assert sum(data.count(b".row_id\0") for name, data in written.items() if name.endswith(".tar")) == 20
    assert not any(SECRET.encode() in data for data in written.values())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_training_workers_read_a_bucket(fleet):
    from torch.utils.data import DataLoader

    from daft_mcap.torch import McapIterableDataset

    fields = {"front": dm.VideoField(FRONT, resize=(16, 16)), "state": dm.NumericField(JOINTS, "position")}

    def samples(paths, **options):
        dataset = McapIterableDataset(paths, fields, rate_hz=2, **options)
        loader = DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=120)
        return sorted((int(one["time"]), one["front"].numpy().tobytes(), one["state"].tolist()) for one in loader)

    with WebServer(fleet.parent) as server:
        assert samples("s3://fleet/", io_config=server.io_config()) == samples(fleet) != []
